//! The token that the unit logs in with at each start.

use super::K3s;
use crate::host::Host;
use crate::model::{CaBundle, FileChange, K3sToken, K10Hash, Secret};

impl K3s {
    pub(super) fn stored_token(self, host: &Host) -> Option<K3sToken> {
        K3sToken::parse(&host.read_value(self.token_file())?).ok()
    }

    pub(super) fn token_change(self, token: &Secret) -> FileChange {
        FileChange::write(self.token_file(), format!("{}\n", token.expose()), 0o600)
    }

    /// The settings' token for the token file, under the pin that the file already has.
    pub fn token_refresh(self, host: &Host, token: &Secret) -> Option<FileChange> {
        let pin = self.stored_token(host)?.hash?;
        let token = K3sToken::parse(token.expose()).ok()?;
        let served = host.read(self.agent_file("server-ca.crt")).ok().flatten().unwrap_or_default();
        let names_ca = |hash: &K10Hash| {
            CaBundle::from_pem(&served).is_ok_and(|ca| hash.vouches_for(&served, &ca).is_some())
        };
        let fits = token.hash.as_ref().is_none_or(|hash| *hash == pin || names_ca(hash));
        fits.then(|| self.token_change(&token.pinned_to(&pin, self.user())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::TestHost;

    #[test]
    fn a_fresh_token_keeps_the_pin_and_another_clusters_is_not_written() {
        let (k3s, test) = (K3s { product: "k3s", is_server: false }, TestHost::new());
        let (ours, other) = ("ab".repeat(32), "cd".repeat(32));
        test.put(k3s.token_file(), format!("K10{ours}::aaaaaa.0123456789abcdef\n"));
        assert!(k3s.token_refresh(&test.host, &Secret::new(format!("K10{other}::node:x"))).is_none());
        test.host.apply(&[k3s.token_refresh(&test.host, &Secret::new("short")).unwrap()]).unwrap();
        assert_eq!(test.host.read_value(k3s.token_file()).unwrap(), format!("K10{ours}::node:short"));
    }
}
