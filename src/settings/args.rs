//! Settings from the command line, the environment and a TOML file.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};

use clap::{Arg, ArgMatches, Args, Command, FromArgMatches, value_parser};
use toml::Value;

use super::table::SETTINGS;
use super::{Settings, refused};
use crate::error::{Error, Result};

const CONFIG: &str = "config";

/// A flag for each setting, and `--config`.
#[derive(Clone, Default)]
pub(crate) struct SettingsArgs {
    config: Option<PathBuf>,
    flags: BTreeMap<&'static str, String>,
}

impl SettingsArgs {
    /// Only the flags by which a client finds a server's folder.
    pub fn locating(config: Option<PathBuf>, data_dir: Option<String>) -> Self {
        Self { config, flags: data_dir.map(|folder| ("data_dir", folder)).into_iter().collect() }
    }

    /// The checked settings. A flag wins over a variable, and a variable over the file.
    pub fn load(&self) -> Result<Settings> {
        self.load_with(|name| std::env::var_os(name))
    }

    /// Without the rules across settings, which concern only a process that opens the store.
    pub fn load_for_client(&self) -> Result<Settings> {
        self.gather(|name| std::env::var_os(name))
    }

    fn load_with(&self, environment: impl Fn(&str) -> Option<OsString>) -> Result<Settings> {
        let settings = self.gather(environment)?;
        settings.check().map(|()| settings)
    }

    fn gather(&self, environment: impl Fn(&str) -> Option<OsString>) -> Result<Settings> {
        let variable = |name| environment(&variable_name(name)).filter(|value| !value.is_empty());
        let mut settings = Settings::default();
        if let Some(path) = self.config.clone().or_else(|| variable(CONFIG).map(PathBuf::from)) {
            apply_file(&mut settings, &path).map_err(from(path.display()))?;
        }
        for name in SETTINGS.iter().map(|setting| setting.name) {
            if let Some(text) = self.flags.get(name) {
                settings.set(name, text).map_err(from(format!("--{}", flag_name(name))))?;
            } else if let Some(value) = variable(name) {
                let text = value.to_str().ok_or_else(|| refused(name, "expected UTF-8 text"));
                text.and_then(|text| settings.set(name, text))
                    .map_err(from(variable_name(name)))?;
            }
        }
        Ok(settings)
    }
}

fn flag_name(setting: &str) -> String {
    setting.replace('_', "-")
}

fn variable_name(setting: &str) -> String {
    format!("HOOKLOFT_{}", setting.to_uppercase())
}

/// Adds to an error where its value came from.
fn from(origin: impl fmt::Display) -> impl FnOnce(Error) -> Error {
    move |error| Error::Startup(format!("{error} (from {origin})"))
}

fn apply_file(settings: &mut Settings, path: &Path) -> Result<()> {
    let text = std::fs::read_to_string(path).map_err(|cause| refused(CONFIG, cause))?;
    let table: toml::Table = toml::from_str(&text).map_err(|error| {
        // The error's own Display shows the line, which may hold a key.
        let before = text.bytes().take(error.span().map_or(0, |span| span.start));
        let line = before.filter(|byte| *byte == b'\n').count() + 1;
        refused(CONFIG, format!("line {line}: {}", error.message()))
    })?;
    for (name, value) in &table {
        let text = as_text(value).ok_or_else(|| match Settings::find(name) {
            Ok(_) => refused(name, "expected a string, a number or an array of them"),
            Err(unknown) => unknown,
        })?;
        settings.set(name, &text)?;
    }
    Ok(())
}

fn as_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Integer(number) => Some(number.to_string()),
        Value::Float(number) => Some(number.to_string()),
        Value::Array(items) => {
            Some(items.iter().map(as_text).collect::<Option<Vec<_>>>()?.join(","))
        }
        Value::Boolean(_) | Value::Datetime(_) | Value::Table(_) => None,
    }
}

impl Args for SettingsArgs {
    fn augment_args(command: Command) -> Command {
        // clap is not told of the variables, so its help and its errors cannot show their values.
        let flag = |name: &'static str, help: &str, default: &str| {
            let default =
                if default.is_empty() { String::new() } else { format!(" [default: {default}]") };
            Arg::new(name)
                .long(flag_name(name))
                .help(format!("{help} [env: {}]{default}", variable_name(name)))
                .help_heading("Settings")
                .allow_negative_numbers(true)
        };
        let config = flag(CONFIG, "A TOML file of settings", "");
        command.arg(config.value_name("FILE").value_parser(value_parser!(PathBuf))).args(
            SETTINGS.iter().map(|setting| {
                flag(setting.name, setting.help, setting.default).value_name(setting.placeholder)
            }),
        )
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for SettingsArgs {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut args = Self::default();
        args.update_from_arg_matches(matches)?;
        Ok(args)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.config = matches.get_one(CONFIG).cloned().or(self.config.take());
        self.flags.extend(SETTINGS.iter().filter_map(|setting| {
            Some((setting.name, matches.get_one::<String>(setting.name)?.clone()))
        }));
        Ok(())
    }
}

/// Leaves out the values, some of which are keys.
impl fmt::Debug for SettingsArgs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut args = f.debug_struct("SettingsArgs");
        args.field("config", &self.config).field("flags", &self.flags.keys()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(flags: &[&str], variables: &[(&str, &str)], file: &str) -> Result<Settings> {
        let config = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&config, file).unwrap();
        let words = ["serve", "--config", config.path().to_str().unwrap()];
        let command = SettingsArgs::augment_args(Command::new("serve"));
        let matches = command.try_get_matches_from(words.iter().chain(flags)).unwrap();
        SettingsArgs::from_arg_matches(&matches).unwrap().load_with(|name| {
            variables.iter().find(|(known, _)| *known == name).map(|(_, value)| value.into())
        })
    }

    #[test]
    fn a_flag_beats_a_variable_which_beats_the_file() {
        let file = "\u{feff}brand = 'file'\r\ndata_dir = 'file'\r\nmax_subscriptions = 3\r\n\
                    allow_ports = [443, 8443]\r\nmax_publish_rate = 0.5\r\nmin_free_disk = 0\r\n";
        let variables = [
            ("HOOKLOFT_BRAND", "variable"),
            ("HOOKLOFT_DATA_DIR", "variable"),
            ("HOOKLOFT_MAX_SUBSCRIPTIONS", ""),
            ("HOOKLOFT_PORT", "tcp://10.0.0.1:8470"),
        ];
        let settings = load(&["--data-dir", "flag"], &variables, file).unwrap();
        assert_eq!(settings.data_dir, Path::new("flag"));
        assert_eq!(settings.brand, "variable");
        assert_eq!((settings.max_subscriptions, settings.min_free_disk), (3, 0));
        assert_eq!((settings.allow_ports, settings.max_publish_rate), (vec![443, 8443], Some(0.5)));
    }

    #[test]
    fn an_error_names_the_setting_and_its_origin_but_no_value() {
        for (outcome, cause) in [
            (load(&["--max-subscriptions", "-1"], &[], ""), "(from --max-subscriptions)"),
            (load(&[], &[("HOOKLOFT_ADMIN_KEY", "hunter2")], ""), "(from HOOKLOFT_ADMIN_KEY)"),
            (load(&[], &[], "admin_kee = 'hunter2'"), r#"unknown setting "admin_kee""#),
            (load(&[], &[], "[server]\nkey = 'hunter2'"), r#"unknown setting "server""#),
            (load(&[], &[], "brand = true"), "brand: expected a string"),
            (load(&[], &[], "\nadmin_key = hunter2"), "config: line 2"),
            (load(&[], &[], "database_url = 'postgres://a:hunter2@db'"), "master_key"),
            (SettingsArgs::default().load_with(|_| Some("absent.toml".into())), "absent.toml"),
        ] {
            let message = outcome.unwrap_err().to_string();
            assert!(message.contains(cause) && !message.contains("hunter2"), "{message}");
        }
    }
}
