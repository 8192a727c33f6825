variable "region" { default = "fen" }
variable "key" {
  default   = "hush"
  sensitive = true
}
variable "boats" {
  type = map(object({ host = number, taints = optional(list(string), []), zone = optional(string) }))
  default = {
    punt  = { host = 31 }
    barge = { host = 32, taints = ["slow"], zone = "north" }
  }
}

locals {
  shared = { region = var.region, version = 1.10 }
}

resource "random_id" "unrelated" { byte_length = 4 }

resource "rke_cluster" "this" {
  cluster_name = "${var.region}-fleet"
  nodes {
    address = cidrhost("198.51.100.0/24", 30)
    role    = ["controlplane", "etcd"]
    user    = random_id.unrelated.hex
    ssh_key = file("never-opened")
  }
  dynamic "nodes" {
    for_each = var.boats
    iterator = boat
    content {
      address           = cidrhost("198.51.100.0/24", boat.value.host)
      hostname_override = format("%s-%03d", boat.key, boat.value.host)
      role              = ["worker"]
      ssh_key           = var.key
      labels            = merge(local.shared, { zone = boat.value.zone })
      dynamic "taints" {
        for_each = boat.value.taints
        content { key = taints.value }
      }
    }
  }
  services {
    kubelet { extra_args = { max-pods = 2 * 30 + 4 } }
  }
  private_registries {
    user     = "reed"
    password = var.key
  }
}
