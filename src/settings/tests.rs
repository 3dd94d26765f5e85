use proptest::prelude::*;

use super::*;

fn with(name: &str, text: &str) -> Settings {
    let mut settings = Settings::default();
    settings.set(name, text).unwrap();
    settings
}

#[test]
fn the_defaults_are_safe_and_the_manual_states_them() {
    let settings = Settings::default();
    assert_eq!(settings.check(), Ok(()));
    assert_eq!(settings.listen, ([127, 0, 0, 1], 8470).into());
    assert_eq!((settings.allow_networks, settings.allow_ports), (vec![], vec![443]));
    assert_eq!(settings.dead_retention.as_secs(), 30 * 86_400);
    assert_eq!(settings.min_free_disk, 256 << 20);
    for Setting { name, default, .. } in SETTINGS {
        let default = if default.is_empty() { "none".into() } else { format!("`{default}`") };
        let row = format!("| `{name}` | {default} |");
        assert!(include_str!("../../docs/settings.md").contains(&row), "{row}");
    }
}

#[test]
fn values_are_read_as_people_write_them() {
    for (text, ms) in [("90s", 90_000), ("12h", 43_200_000), ("1m 30s", 90_000), ("250ms", 250)] {
        assert_eq!(with("pending_ttl", text).pending_ttl.as_millis(), ms);
    }
    assert_eq!(with("shutdown_grace", "0s").shutdown_grace, Duration::ZERO);
    assert_eq!(with("history_max_size", "1.5 GB").history_max_size, Some(1_500_000_000));
    assert_eq!(with("log_format", "json").log_format, LogFormat::Json);
    assert!(with("proxy", "http://user:pass@proxy:3128").proxy.is_some());
    let text = "10.1.2.3/8, 127.0.0.1/32:3000,fd00::/8:80,::1,192.168.0.9:81,";
    let networks = with("allow_networks", text).allow_networks;
    let expected = [
        ("10.0.0.0/8", None),
        ("127.0.0.1/32", Some(3000)),
        ("fd00::/8", Some(80)),
        ("::1/128", None),
        ("192.168.0.9/32", Some(81)),
    ];
    let allowed = |(cidr, port): (&str, _)| AllowedNetwork { network: cidr.parse().unwrap(), port };
    assert_eq!(networks, expected.map(allowed));
}

#[test]
fn a_bad_value_is_refused_by_name_and_changes_nothing() {
    let cases: &[(&str, &[&str])] = &[
        ("listen", &["", "8470", "127.0.0.1:99999"]),
        ("data_dir", &[""]),
        ("admin_key", &["hunter2", "hunter2 with spaces in it"]),
        ("metrics_key", &["hunter2"]),
        ("master_key", &["hunter2", "hunter22"]),
        ("allow_networks", &["10.0.0.0/33", "10.0.0.0/8:0", "10.0.0.0/8,intranet"]),
        ("allow_ports", &["0", "443,65536"]),
        ("proxy", &["socks5://a:hunter2@proxy", "proxy:3128"]),
        ("brand", &["", "Acme Inc", "a\r\nb", "a:b", "é"]),
        ("max_subscriptions", &["0", "-1", "1.5", "18446744073709551615"]),
        ("pending_ttl", &["", "7", "0s", "-1d", "36501d", "1y", "99999999999999999999s"]),
        ("shutdown_grace", &["2d", "-1s"]),
        ("history_max_size", &["0", "lots"]),
        ("min_free_disk", &["", "-1", "99999999999PiB"]),
        ("max_publish_rate", &["0", "NaN", "inf", "1e-300"]),
        ("log_format", &["xml"]),
        ("database_url", &["mysql://a:hunter2@db"]),
        ("lisen", &["hunter2"]),
    ];
    for (name, texts) in cases {
        for text in *texts {
            let mut settings = Settings::default();
            let Err(Error::Startup(message)) = settings.set(name, text) else {
                panic!("{name} took {text:?}");
            };
            assert!(message.contains(name) && !message.contains("hunter2"), "{message}");
            assert_eq!(format!("{settings:?}"), format!("{:?}", Settings::default()));
        }
    }
}

#[test]
fn settings_that_contradict_each_other_are_refused() {
    let key = MasterKey::generate().to_base64();
    for (first, second) in [("master_key", "master_key_file"), ("admin_key", "metrics_key")] {
        let mut settings = with(first, key.expose());
        assert_eq!(settings.check(), Ok(()));
        settings.set(second, key.expose()).unwrap();
        let message = settings.check().unwrap_err().to_string();
        assert!(message.contains(first) && message.contains(second), "{message}");
        settings.set(second, "").unwrap();
        assert_eq!(settings.check(), Ok(()));
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn whatever_is_accepted_leaves_room_for_arithmetic(
        text in "-?[0-9]{1,22}(\\.[0-9]{1,3})? ?(ms|s|h|d|w|MiB|PB|EiB|)",
    ) {
        let mut settings = Settings::default();
        if settings.set("pending_ttl", &text).is_ok() {
            prop_assert!(settings.pending_ttl.as_nanos() < u128::from(u64::MAX / 4));
        }
        if settings.set("min_free_disk", &text).is_ok() {
            prop_assert!(settings.min_free_disk < u64::MAX / 4);
        }
    }
}
