# One Hetzner Cloud server. Credentials: HCLOUD_TOKEN. Hetzner does not encrypt disks.

terraform {
  required_providers {
    hcloud = { source = "hetznercloud/hcloud", version = "~> 1.49" }
  }
}

# Drover sets these.
variable "name" { type = string }
variable "owner" { type = string }
variable "pool" { type = string }
variable "user_data" {
  type      = string
  sensitive = true
}

variable "plan" {
  description = "The server type."
  type        = string
}

variable "zone" {
  description = "The location, such as fsn1."
  type        = string
}

variable "image" {
  description = "The name or id of an image with cloud-init."
  type        = string
  default     = "ubuntu-24.04"
}

variable "network" {
  description = "The id of a private network."
  type        = number
  default     = null
}

variable "firewalls" {
  description = "Their ids."
  type        = list(number)
  default     = []
}

variable "placementGroup" {
  description = "The id of a placement group, for anti-affinity."
  type        = number
  default     = null
}

variable "sshKeys" {
  description = "Their names or ids."
  type        = list(string)
  default     = []
}

variable "tags" {
  description = "More labels."
  type        = map(string)
  default     = {}
}

resource "hcloud_server" "machine" {
  name               = var.name
  server_type        = var.plan
  location           = var.zone
  image              = var.image
  firewall_ids       = var.firewalls
  placement_group_id = var.placementGroup
  ssh_keys           = var.sshKeys
  user_data          = var.user_data
  labels             = merge(var.tags, { drover-owner = var.owner, drover-pool = var.pool, drover-machine = var.name })

  # A change is a new machine, which Drover makes. An imported one must not be replaced either.
  lifecycle {
    ignore_changes = all
  }
}

resource "hcloud_server_network" "machine" {
  count      = var.network == null ? 0 : 1
  server_id  = hcloud_server.machine.id
  network_id = var.network
}

data "hcloud_servers" "own" {
  with_selector = "drover-owner=${var.owner},drover-pool=${var.pool}"
}

output "machines" {
  value = [for server in data.hcloud_servers.own.servers : {
    name      = lookup(server.labels, "drover-machine", server.name)
    resources = { "hcloud_server.machine" = tostring(server.id) }
  }]
}

output "provider_id" {
  value = try("hcloud://${hcloud_server.machine.id}", null)
}

# Deleting a server only detaches the volumes that others have given it.
output "spares_volumes" {
  value = true
}
