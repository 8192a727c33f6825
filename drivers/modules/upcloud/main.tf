# One UpCloud server. Credentials: UPCLOUD_TOKEN, or UPCLOUD_USERNAME and UPCLOUD_PASSWORD.

terraform {
  required_providers {
    upcloud = { source = "UpCloudLtd/upcloud", version = "~> 5.20" }
    http    = { source = "hashicorp/http", version = "~> 3.4" }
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
variable "credentials" {
  type      = map(string)
  sensitive = true
}

variable "plan" {
  description = "Such as 4xCPU-8GB, or custom with cores and memory."
  type        = string
}

variable "zone" {
  description = "Such as de-fra1."
  type        = string
}

variable "image" {
  description = "The name or UUID of a template with cloud-init."
  type        = string
  default     = "Ubuntu Server 24.04 LTS (Noble Numbat)"
}

variable "cores" {
  description = "For the custom plan."
  type        = number
  default     = null
}

variable "memory" {
  description = "For the custom plan, in MiB."
  type        = number
  default     = null
}

variable "diskSize" {
  description = "In GB. Default: the plan's."
  type        = number
  default     = null
}

variable "encrypt" {
  description = "Whether the disk is encrypted."
  type        = bool
  default     = true
}

variable "network" {
  description = "The UUID of a private network."
  type        = string
  default     = null
}

variable "utilityNetwork" {
  description = "Whether it is on the utility network too."
  type        = bool
  default     = true
}

variable "placementGroup" {
  description = "The UUID of a server group, for anti-affinity."
  type        = string
  default     = null
}

variable "sshKeys" {
  description = "Public keys."
  type        = list(string)
  default     = []
}

variable "tags" {
  description = "More labels."
  type        = map(string)
  default     = {}
}

locals {
  api   = "https://api.upcloud.com/1.3"
  disk  = "Drover's root of ${var.name}"
  tags  = { drover-owner = var.owner, drover-pool = var.pool, drover-machine = var.name }
  query = join("&", [for key, value in local.tags : "label=${urlencode("${key}=${value}")}" if value != ""])
  login = {
    Authorization = try(
      "Bearer ${var.credentials.UPCLOUD_TOKEN}",
      "Basic ${base64encode("${var.credentials.UPCLOUD_USERNAME}:${var.credentials.UPCLOUD_PASSWORD}")}",
    )
  }
  plans   = try(jsondecode(data.http.plans.response_body).plans.plan, [])
  servers = jsondecode(data.http.own.response_body).servers.server
}

resource "upcloud_server" "machine" {
  hostname     = var.name
  title        = var.name
  zone         = var.zone
  plan         = var.plan == "custom" ? null : var.plan
  cpu          = var.cores
  mem          = var.memory
  server_group = var.placementGroup
  metadata     = true
  user_data    = var.user_data
  labels       = merge(var.tags, local.tags)

  template {
    storage = var.image
    title   = local.disk
    size    = coalesce(var.diskSize, one([for plan in local.plans : plan.storage_size if plan.name == var.plan && plan.storage_size > 0]), 50)
    encrypt = var.encrypt
  }

  dynamic "network_interface" {
    for_each = concat(["public"], var.network == null ? [] : ["private"], var.utilityNetwork ? ["utility"] : [])
    content {
      type    = network_interface.value
      network = network_interface.value == "private" ? var.network : null
    }
  }

  login {
    keys              = var.sshKeys
    create_password   = false
    password_delivery = "none"
  }

  # A change is a new machine, which Drover makes. An imported one must not be replaced either.
  lifecycle {
    ignore_changes = [template, storage_devices, network_interface, login, user_data, labels, metadata, server_group]
  }
}

# The provider has no data source that searches for servers.
data "http" "own" {
  url             = "${local.api}/server?${local.query}"
  request_headers = local.login

  lifecycle {
    postcondition {
      condition     = self.status_code == 200
      error_message = "UpCloud does not list its servers; check the credentials."
    }
  }
}

data "http" "plans" {
  url             = "${local.api}/plan"
  request_headers = local.login
}

data "http" "details" {
  for_each        = toset([for server in local.servers : server.uuid if var.name != ""])
  url             = "${local.api}/server/${each.key}"
  request_headers = local.login
}

output "machines" {
  value = [for server in local.servers : {
    name      = server.hostname
    resources = { "upcloud_server.machine" = server.uuid }
    # An import does not say which disk is the template's, and only that one is deleted with the server.
    attributes = { "upcloud_server.machine" = { template = [
      for disk in var.name == "" ? [] : jsondecode(data.http.details[server.uuid].response_body).server.storage_devices.storage_device :
      { id = disk.storage, storage = var.image } if disk.storage_title == local.disk
    ] } }
  }]
}

output "provider_id" {
  value = try("upcloud:////${upcloud_server.machine.id}", null)
}

# Deleting a server only detaches the volumes that others have given it.
output "spares_volumes" {
  value = true
}
