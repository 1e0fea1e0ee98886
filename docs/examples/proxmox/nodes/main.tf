# The machines of each pool, and the cloud-config that joins them. Nothing here depends on Proxmox.

variable "server" { type = string }
variable "subnet" { type = string }

variable "token" {
  type      = string
  sensitive = true
}

variable "trust_on_first_use" {
  type    = bool
  default = false
}

variable "node_password_seed" {
  type      = string
  sensitive = true

  validation {
    condition     = length(var.node_password_seed) >= 16
    error_message = "The seed needs 16 characters or more, as `openssl rand -hex 16` prints."
  }
}

variable "pools" {
  type = map(object({
    size         = number
    first_host   = number
    labels       = optional(map(string), {})
    taints       = optional(list(string), [])
    kubelet_args = optional(list(string), [])
    k3s_config   = optional(map(string), {})
  }))

  validation {
    condition = length(distinct(flatten([
      for pool in var.pools : range(pool.first_host, pool.first_host + pool.size)
    ]))) == sum(concat([0], [for pool in var.pools : pool.size]))
    error_message = "Two pools share an address; move the first_host of one."
  }
}

locals {
  status_port = 9440

  configs = { for name, pool in var.pools : name => {
    server             = var.server
    token              = var.token
    trust-on-first-use = var.trust_on_first_use
    node-password-seed = var.node_password_seed
    node-ip            = var.subnet
    status-listen      = "0.0.0.0:${local.status_port}"
    labels             = merge({ pool = name }, pool.labels)
    taints             = pool.taints
    kubelet-args       = pool.kubelet_args
    k3s-config         = pool.k3s_config
  } }
}

output "machines" {
  value = merge([for name, pool in var.pools : {
    for index in range(pool.size) : "${name}-${index + 1}" => {
      pool       = name
      address    = cidrhost(var.subnet, pool.first_host + index)
      status_url = "http://${cidrhost(var.subnet, pool.first_host + index)}:${local.status_port}"
    }
  }]...)
}

output "cloud_config" {
  sensitive = true
  value = { for name, config in local.configs : name => join("\n", ["#cloud-config", yamlencode({
    write_files = [{ path = "/etc/muster/config.yaml", permissions = "0600", content = yamlencode(config) }]
  })]) }

  precondition {
    condition     = var.trust_on_first_use || startswith(var.token, "K10")
    error_message = "A short token does not pin the cluster's CA. Give its K10 form, or set trust_on_first_use."
  }
}
