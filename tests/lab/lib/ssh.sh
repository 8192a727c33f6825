# SSH access to the workers, for comparing Drover with Ansible.
# shellcheck disable=SC2154  # settings come from common.sh

ssh_enable() {
  local folder=$state/ssh name address
  command -v ssh-keygen >/dev/null || die "ssh-keygen is missing: run tests/install-tools bench"
  rm -rf "$folder"
  mkdir -m 700 "$folder"
  ssh-keygen -q -t ed25519 -N '' -C "drover-lab.$lab" -f "$folder/key"

  echo '[workers]' >"$folder/inventory.ini"
  for name in $(machine_names); do
    if [[ $name == cp ]] || ! machine_is_on "$name"; then continue; fi
    address=$subnet.$(machine_octet "$name")
    ssh_start_server "$name" "$folder/key.pub"
    echo "$address $(in_machine "$name" cat /etc/ssh/ssh_host_ed25519_key.pub)" >>"$folder/known_hosts"
    echo "$name ansible_host=$address" >>"$folder/inventory.ini"
  done
  cat >>"$folder/inventory.ini" <<END

[workers:vars]
ansible_user=root
ansible_python_interpreter=/usr/bin/python3
ansible_ssh_private_key_file=$folder/key
ansible_ssh_common_args=-F /dev/null -o IdentitiesOnly=yes -o UserKnownHostsFile=$folder/known_hosts
END
  echo "$folder/inventory.ini"
}

ssh_start_server() {
  machine_copy "$1" "$2" /root/.ssh/authorized_keys
  # shellcheck disable=SC2016  # expanded in the machine
  in_machine "$1" sh -ec '
    key=/etc/ssh/ssh_host_ed25519_key
    [ -e $key ] || ssh-keygen -q -t ed25519 -N "" -f $key
    systemctl start ssh.service
  '
}
