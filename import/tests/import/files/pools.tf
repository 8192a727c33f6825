resource "upcloud_kubernetes_cluster" "forge" { name = "forge" }

resource "upcloud_kubernetes_node_group" "anvils" {
  count      = 2
  cluster    = upcloud_kubernetes_cluster.forge.id
  name       = "${upcloud_kubernetes_cluster.forge.name}-${count.index}"
  node_count = count.index + 3
  plan       = "HIMEM-4xCPU-32GB"
  ssh_keys   = ["ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 smith", "hush"]
  labels     = { hot = "" }
  kubelet_args {
    key   = "max-pods"
    value = 40
  }
  taint {
    key    = "sparks"
    value  = ""
    effect = "NoSchedule"
  }
}

resource "cpln_mk8s" "kiln" {
  name = "kiln"
  hetzner_provider {
    pre_install_script = "echo hush"
    hetzner_labels     = { not = "a-node-label" }
    node_pool {
      name     = "clay"
      min_size = 1
      taint { key = "unfinished" }
    }
    dedicated_server_node_pool {
      name   = "glaze"
      labels = { shine = true }
    }
  }
  add_ons {
    metrics {}
    registry_mirror {
      mirror {
        registry = "docker.io"
        mirrors  = ["https://mirror.kiln.example"]
      }
    }
  }
}

resource "google_gkeonprem_bare_metal_cluster" "quarry" {
  name = "quarry"
  control_plane {
    control_plane_node_pool_config {
      node_pool_config {
        node_configs { node_ip = "198.51.100.40" }
      }
    }
  }
  load_balancer {
    bgp_lb_config {
      load_balancer_node_pool_config {
        node_pool_config {
          node_configs { node_ip = "198.51.100.41" }
          kubelet_config { serialize_image_pulls_disabled = true }
        }
      }
    }
  }
  maintenance_config { maintenance_address_cidr_blocks = ["198.51.100.42/32"] }
}

resource "google_gkeonprem_bare_metal_node_pool" "drills" {
  name               = "drills"
  bare_metal_cluster = google_gkeonprem_bare_metal_cluster.quarry.id
  node_pool_config {
    labels = { bit = "steel", depth = "deep" }
    node_configs {
      node_ip = "198.51.100.42"
      labels  = { bit = "diamond" }
    }
    taints {
      key    = "dust"
      effect = "PREFER_NO_SCHEDULE"
    }
    taints {
      key    = "noise"
      effect = "EFFECT_UNSPECIFIED"
    }
  }
}
