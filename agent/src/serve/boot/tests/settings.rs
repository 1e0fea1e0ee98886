use super::*;

#[test]
fn only_the_service_needs_an_image() {
    assert_has(&Rack::with(&config("").replace("/srv/image", "none")).refresh(), "it names no image");
}

#[test]
fn each_mistake_is_named_with_its_fix() {
    for (text, words) in [
        (config("imgae: a"), "did you mean image?"),
        (config("dhcp: yes"), "write proxy or off"),
        (config("port: 0"), "from 1 to 65535"),
        (config("interface: ''"), "expected one value"),
        (config("state-disk: /dev/sda"), "can mean another disk"),
        (config("state-disk: '/dev/disk/by-id/a b'"), "write blank"),
        (config("arguments: 'a && shell'"), "cannot pass '&' on"),
        (config("arguments: 'a=${user}'"), "cannot pass '$' on"),
        (config("arguments: muster.config_key=0123456789abcdef"), "take no secret"),
        (config(&format!("arguments: {}", "a".repeat(801))), "limit of 800 bytes"),
        (
            config(&format!("arguments: {0}, roles: {{other: {{arguments: {0}}}}}", "a".repeat(400))),
            "with those of",
        ),
        (config("roles: {gpu: {}}"), "node.roles has no role"),
        (config("roles: {other: {port: 1}}"), "unknown key"),
        (config("").replace("inventory: nodes.csv", ""), "set inventory"),
        (config("") + "\nlisten: 127.0.0.1:9443", "on loopback"),
        (config("").replacen("{}", "{state-disk: blank}", 1), "move it under boot"),
        ("allow-from: 10.0.0.0/24\nboot: /srv/image".to_owned(), "expected a map"),
    ] {
        let fault = Running::start(&text, INVENTORY).err().unwrap_or_default();
        assert!(fault.contains(words) && !fault.contains("0123456789abcdef"), "{words}: {fault}");
    }
}
