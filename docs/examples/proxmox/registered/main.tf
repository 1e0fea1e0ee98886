# Holds up `apply` until a node has registered. It asks the node's status-listen, with curl, from here.

variable "url" { type = string }

variable "machine" {
  description = "Anything that changes when the machine is replaced, so that its successor is waited for too"
  type        = string
}

variable "timeout_seconds" {
  type    = number
  default = 600
}

resource "terraform_data" "registered" {
  triggers_replace = var.machine

  provisioner "local-exec" {
    environment = { URL = var.url, LIMIT = var.timeout_seconds }
    # On a failure, the last line is the node's own reason and fix.
    command = <<-EOT
      end=$(($(date +%s) + LIMIT))
      until curl --silent --fail --noproxy '*' --max-time 5 "$URL/registered"; do
        if [ "$(date +%s)" -ge "$end" ]; then
          curl --silent --show-error --noproxy '*' --max-time 5 "$URL/status"
          exit 1
        fi
        sleep 1
      done
    EOT
  }
}
