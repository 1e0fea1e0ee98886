//! Released names that the agent no longer uses.

use super::Host;

impl Host {
    /// Another tool that is changing the node, such as `kubeadm reset`, if one runs.
    #[deprecated(note = "the agent makes this check itself before it changes the node")]
    pub fn rival(&self) -> Option<String> {
        self.conflicting_tool()
    }
}
