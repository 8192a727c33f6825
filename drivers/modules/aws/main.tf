# One EC2 instance. Credentials: AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.

terraform {
  required_providers {
    aws = { source = "hashicorp/aws", version = "~> 6.0" }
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
variable "power" {
  type    = string
  default = null
}

variable "region" {
  description = "Such as eu-north-1."
  type        = string
}

variable "plan" {
  description = "The instance type."
  type        = string
}

variable "image" {
  description = "The id of an AMI with cloud-init and containerd."
  type        = string
}

variable "zone" {
  description = "The availability zone."
  type        = string
  default     = null
}

variable "subnets" {
  description = "Machines are spread over these by their names."
  type        = list(string)
  default     = []
}

variable "securityGroups" {
  description = "Their ids."
  type        = list(string)
  default     = null
}

variable "placementGroup" {
  description = "The name of a spread placement group, for anti-affinity."
  type        = string
  default     = null
}

variable "diskSize" {
  description = "Of the root volume, in GiB."
  type        = number
  default     = null
}

variable "encrypt" {
  description = "Whether the root volume is encrypted."
  type        = bool
  default     = true
}

variable "sshKey" {
  description = "The name of a key pair."
  type        = string
  default     = null
}

variable "instanceProfile" {
  description = "Its name."
  type        = string
  default     = null
}

variable "tags" {
  description = "More tags."
  type        = map(string)
  default     = {}
}

provider "aws" {
  region = var.region
  # Otherwise it would ask a sold-out zone for most of an hour.
  max_retries = 4
}

locals {
  tags = { drover-owner = var.owner, drover-pool = var.pool, drover-machine = var.name }
}

resource "aws_instance" "machine" {
  ami                    = var.image
  instance_type          = var.plan
  availability_zone      = var.zone
  subnet_id              = length(var.subnets) == 0 ? null : element(var.subnets, parseint(substr(sha256(var.name), 0, 6), 16))
  vpc_security_group_ids = var.securityGroups
  placement_group        = var.placementGroup
  key_name               = var.sshKey
  iam_instance_profile   = var.instanceProfile
  user_data              = var.user_data
  tags                   = merge(var.tags, local.tags, { Name = var.name })

  root_block_device {
    volume_size = var.diskSize
    encrypted   = var.encrypt
  }

  # Pods must not read the user data.
  metadata_options {
    http_tokens                 = "required"
    http_put_response_hop_limit = 1
  }

  # A change is a new machine, which Drover makes. An imported one must not be replaced either.
  lifecycle {
    ignore_changes = all
  }
}

resource "aws_ec2_instance_state" "machine" {
  count       = var.power == null ? 0 : 1
  instance_id = aws_instance.machine.id
  state       = var.power == "on" ? "running" : "stopped"
  force       = true
}

data "aws_instances" "own" {
  instance_tags        = merge({ drover-owner = var.owner, drover-pool = var.pool }, var.name == "" ? {} : { drover-machine = var.name })
  instance_state_names = ["pending", "running", "stopping", "stopped"]
}

data "aws_instance" "own" {
  for_each    = toset(var.name == "" ? data.aws_instances.own.ids : [])
  instance_id = each.key
}

output "machines" {
  value = [for id in data.aws_instances.own.ids : {
    name      = var.name == "" ? lookup(data.aws_instance.own[id].tags, "drover-machine", id) : var.name
    resources = { "aws_instance.machine" = id }
  }]
}

output "provider_id" {
  value = try("aws:///${aws_instance.machine.availability_zone}/${aws_instance.machine.id}", null)
}
