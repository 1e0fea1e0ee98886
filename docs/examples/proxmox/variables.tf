variable "server" {
  description = "The cluster's VIP: https://10.0.0.100:6443, or port 9345 for RKE2"
  type        = string
}

variable "token" {
  description = "The agent token, best in its K10 form"
  type        = string
  sensitive   = true
}

variable "trust_on_first_use" {
  description = "Needed with a short token, which does not pin the cluster's CA"
  type        = bool
  default     = false
}

variable "node_password_seed" {
  description = "At least 16 random characters. It lets a replaced VM return under its name"
  type        = string
  sensitive   = true
}

variable "pools" {
  description = "The nodes are POOL-1, POOL-2 and so on, at addresses that count up from first_host in the subnet"
  type = map(object({
    size       = number
    first_host = number
    cores      = optional(number, 2)
    memory_mb  = optional(number, 4096)
    labels     = optional(map(string), {})
    taints     = optional(list(string), [])

    kubelet_args = optional(list(string), [])
    k3s_config   = optional(map(string), {})
  }))
}

variable "subnet" {
  description = "The nodes' network, such as 10.0.0.0/24"
  type        = string
}

variable "gateway" {
  description = "Its router"
  type        = string
}

variable "proxmox_node" {
  description = "The Proxmox host that has the template and runs the VMs"
  type        = string
}

variable "template_id" {
  description = "A VM template with cloud-init, muster-agent.service enabled, and k3s or RKE2 installed but not enabled"
  type        = number
}

variable "snippet_datastore" {
  description = "A datastore with the content type Snippets"
  type        = string
  default     = "local"
}

variable "disk_datastore" {
  description = "The datastore for each VM's cloud-init disk"
  type        = string
  default     = "local-lvm"
}
