# The comparison for `make bench`: the steps of `drover patch`, by Ansible at its quickest.
# With `--skip-tags safety` it has no way back and no proof.
# The lab's nodes have no python3-apt, and apt-get alone starts sooner than the module does.
- name: Fetch everywhere
  hosts: all
  gather_facts: false
  tasks:
    - name: Read the repositories
      ansible.builtin.command: apt-get -qq update
    - name: Download
      ansible.builtin.command: apt-get -qq --download-only upgrade
    - name: Download the old versions
      tags: safety
      ansible.builtin.shell:
        cmd: apt-get --simulate upgrade | sed -n 's/^Inst \([^ ]*\) \[\([^]]*\)\].*/\1=\2/p' | xargs apt-get -qq download
        chdir: /tmp
- name: Patch node by node
  hosts: all
  gather_facts: false
  serial: 1
  vars:
    is_canary: "{{ inventory_hostname == groups.all[0] }}"
    pod: >-
      kubectl run {{ pod_name }} --image=lab.invalid/sandbox:3.10 --restart=Never
      --overrides='{"spec": {"nodeName": "{{ inventory_hostname }}"}}' &&
      kubectl wait --for=condition=Ready pod/{{ pod_name }}
  tasks:
    - name: Start a pod on the canary before
      tags: safety
      when: is_canary
      delegate_to: localhost
      vars: {pod_name: "before-{{ pods }}"}
      ansible.builtin.shell: "{{ pod }}"
    - name: Install
      ansible.builtin.command: apt-get -qq --no-download upgrade
    - name: Look for a reboot
      ansible.builtin.stat:
        path: /run/reboot-required
    - name: Note the last heartbeat
      tags: safety
      delegate_to: localhost
      ansible.builtin.command: kubectl get lease --namespace kube-node-lease {{ inventory_hostname }} --output jsonpath={.spec.renewTime}
      register: before
    - name: Start a new containerd and a new kubelet
      ansible.builtin.command: systemctl restart containerd kubelet
    - name: Ask /healthz until it answers
      ansible.builtin.command:
        argv: [curl, --fail, --silent, "http://127.0.0.1:10248/healthz"]
      register: answer
      changed_when: false
      until: answer is succeeded
      delay: 0.2
      retries: 100
    - name: Wait until the API server has heard from the new kubelet
      tags: safety
      delegate_to: localhost
      ansible.builtin.shell: >-
        while [ "$(kubectl get lease --namespace kube-node-lease {{ inventory_hostname }} --output jsonpath={.spec.renewTime})" = "{{ before.stdout }}" ];
        do sleep 0.05; done; kubectl wait --for=condition=Ready node/{{ inventory_hostname }}
    - name: Start a pod on the canary after
      tags: safety
      when: is_canary
      delegate_to: localhost
      vars: {pod_name: "after-{{ pods }}"}
      ansible.builtin.shell: "{{ pod }}"
