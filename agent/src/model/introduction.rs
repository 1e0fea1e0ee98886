//! What a machine says about itself to a config server. It chooses a name and role, and proves nothing.

use url::form_urlencoded;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Introduction {
    pub hostname: Option<String>,
    pub serial: Option<String>,
    /// That of the interface it booted from comes first.
    pub macs: Vec<String>,
}

impl Introduction {
    pub const HEADER: &str = "muster-machine";
    pub const MOST_MACS: usize = 16;

    /// In the form of a URL's query, which any text can pass through.
    pub fn encode(&self) -> String {
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.extend_pairs(self.hostname.iter().map(|hostname| ("hostname", hostname)));
        form.extend_pairs(self.serial.iter().map(|serial| ("serial", serial)));
        form.extend_pairs(self.macs.iter().map(|mac| ("mac", mac))).finish()
    }

    pub fn decode(form: &[u8]) -> Self {
        let values = |name: &'static str| {
            let named =
                form_urlencoded::parse(form).filter(move |(key, value)| key == name && !value.is_empty());
            named.map(|(_, value)| value.into_owned())
        };
        Self {
            hostname: values("hostname").next(),
            serial: values("serial").next(),
            macs: values("mac").take(Self::MOST_MACS).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn any_serial_passes_through_a_header(serial in "(.|[\r\n&=]){1,20}") {
            let stated = Introduction { hostname: None, serial: Some(serial), macs: vec!["a".into(), "b".into()] };
            let header: http::HeaderValue = stated.encode().parse().unwrap();
            prop_assert_eq!(Introduction::decode(header.as_bytes()), stated);
        }
    }
}
