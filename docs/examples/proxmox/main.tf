# Pools of k3s or RKE2 workers on Proxmox, cloned from a template that holds Muster. See docs/k3s.md.

terraform {
  required_version = ">= 1.5"
  required_providers {
    proxmox = { source = "bpg/proxmox", version = ">= 0.60" }
  }
}

module "nodes" {
  source             = "./nodes"
  server             = var.server
  token              = var.token
  trust_on_first_use = var.trust_on_first_use
  node_password_seed = var.node_password_seed
  subnet             = var.subnet
  pools              = var.pools
}

# Vendor data, since custom user data would replace the hostname that Proxmox gives.
resource "proxmox_virtual_environment_file" "vendor_data" {
  for_each     = var.pools
  node_name    = var.proxmox_node
  datastore_id = var.snippet_datastore
  content_type = "snippets"

  source_raw {
    file_name = "muster-${each.key}.yaml"
    data      = module.nodes.cloud_config[each.key]
  }
}

resource "proxmox_virtual_environment_vm" "node" {
  for_each        = module.nodes.machines
  name            = each.key
  node_name       = var.proxmox_node
  stop_on_destroy = true

  clone {
    vm_id = var.template_id
  }

  cpu {
    cores = var.pools[each.value.pool].cores
    type  = "host"
  }

  memory {
    dedicated = var.pools[each.value.pool].memory_mb
  }

  initialization {
    datastore_id        = var.disk_datastore
    vendor_data_file_id = proxmox_virtual_environment_file.vendor_data[each.value.pool].id

    ip_config {
      ipv4 {
        address = "${each.value.address}/${split("/", var.subnet)[1]}"
        gateway = var.gateway
      }
    }
  }

  lifecycle {
    # Otherwise a new token would replace every VM.
    ignore_changes = [initialization[0].vendor_data_file_id]
  }
}

module "registered" {
  source   = "./registered"
  for_each = module.nodes.machines
  url      = each.value.status_url
  machine  = proxmox_virtual_environment_vm.node[each.key].id
}

output "nodes" {
  description = "Each node's pool, address and status URL, known once all have registered"
  value       = module.nodes.machines
  depends_on  = [module.registered]
}
