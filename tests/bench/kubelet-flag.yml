# The comparison for `make bench`: Ansible at its quickest, with no facts and no drain. Its gate is
# weaker than Drover's, since /healthz answers before a doomed kubelet dies.
- name: Change one kubelet flag, node by node
  hosts: all
  gather_facts: false
  serial: 1
  tasks:
    - name: Set max-pods
      ansible.builtin.copy:
        content: |
          KUBELET_EXTRA_ARGS=--max-pods={{ pods }}
        dest: /etc/default/kubelet
        mode: u=rw,go=r
    - name: Start a new kubelet
      ansible.builtin.systemd:
        name: kubelet.service
        state: restarted
    - name: Ask /healthz until it answers
      ansible.builtin.command:
        argv: [curl, --fail, --silent, "http://127.0.0.1:10248/healthz"]
      register: answer
      changed_when: false
      until: answer is succeeded
      delay: 0.2
      retries: 100
