//! How a unit runs its program: its command line, and the variables that go into that.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use super::Host;

#[derive(Clone, Debug, Default)]
pub(crate) struct Invocation {
    /// With variables unexpanded, and without quotes.
    pub command: String,
    pub directory: PathBuf,
    /// Set if it runs as another user than root.
    pub home: Option<String>,
    pub environment: String,
    pub environment_files: Vec<PathBuf>,
}

/// A flag that the program gets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Flag {
    pub name: String,
    pub value: Option<String>,
    /// The environment file that gives it. Without one, the unit itself does.
    pub file: Option<PathBuf>,
}

type Variables = BTreeMap<String, (String, Option<PathBuf>)>;

impl Invocation {
    /// From what `systemctl show` prints.
    pub fn parse(shown: &str) -> Self {
        let all = |name: &'static str| {
            shown.lines().filter_map(move |line| line.strip_prefix(name)?.strip_prefix('='))
        };
        let commands =
            all("ExecStart").filter_map(|start| start.split_once("argv[]=")?.1.split(" ; ").next());
        let user = all("User").find(|user| !["", "root", "0"].contains(user));
        Self {
            command: commands.collect::<Vec<_>>().join(" -- "),
            directory: PathBuf::from("/")
                .join(all("WorkingDirectory").collect::<String>().trim_start_matches(['!', '-'])),
            home: user.map(|user| format!("/home/{user}")),
            environment: all("Environment").collect(),
            environment_files: all("EnvironmentFiles")
                .filter_map(|file| Some(file.rsplit_once(" (")?.0.into()))
                .collect(),
        }
    }

    pub fn variables(&self, host: &Host) -> io::Result<BTreeMap<String, String>> {
        Ok(self.variables_with_files(host)?.into_iter().map(|(name, (value, _))| (name, value)).collect())
    }

    fn variables_with_files(&self, host: &Host) -> io::Result<Variables> {
        let home = format!("HOME={}", self.home.as_deref().unwrap_or("/root"));
        let of_unit = [home].into_iter().chain(shlex::split(&self.environment).unwrap_or_default());
        let mut pairs: Vec<_> = of_unit.map(|pair| (pair, None)).collect();
        for path in &self.environment_files {
            let text = host.read_text(path)?.unwrap_or_default().replace("\\\n", "");
            // Unlike a shell, systemd keeps the blanks in a value that has no quotes.
            pairs.extend(
                text.lines().filter_map(|line| Some((shlex::split(line)?.join(" "), Some(path.clone())))),
            );
        }
        let variable = |(pair, file): (String, Option<PathBuf>)| {
            pair.split_once('=')
                .map(|(name, value)| (name.trim().to_owned(), (value.trim().to_owned(), file)))
        };
        Ok(pairs.into_iter().filter_map(variable).collect())
    }

    /// The command's words, with each that is a lone variable replaced by the words in it, and their file.
    pub fn words(&self, host: &Host) -> io::Result<Vec<(String, Option<PathBuf>)>> {
        let variables = self.variables_with_files(host)?;
        let split = |word: &str| match word.strip_prefix('$').filter(|name| !name.contains(['{', '/'])) {
            Some(name) => {
                let (value, file) = variables.get(name).cloned().unwrap_or_default();
                shlex::split(&value)
                    .unwrap_or_default()
                    .into_iter()
                    .map(|word| (word, file.clone()))
                    .collect()
            }
            None => vec![(word.to_owned(), None)],
        };
        Ok(self.command.split(' ').flat_map(split).collect())
    }

    /// In the order in which later ones win.
    pub fn flags(&self, host: &Host) -> io::Result<Vec<Flag>> {
        let mut flags: Vec<Flag> = Vec::new();
        for (word, file) in self.words(host)? {
            if let Some(flag) = word
                .strip_prefix("--")
                .or_else(|| word.strip_prefix('-'))
                .filter(|flag| flag.starts_with(char::is_alphabetic))
            {
                let (name, value) =
                    flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value.to_owned())));
                flags.push(Flag { name: name.replace('_', "-"), value, file });
            } else if let Some(last) = flags.last_mut() {
                last.value.get_or_insert(word);
            }
        }
        Ok(flags)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::TestHost;

    #[test]
    fn each_flag_has_the_value_and_file_that_systemd_would_give_it() {
        let test = TestHost::new();
        test.put("/early", "EXTRA=--lost\n");
        test.put("/late", "# EXTRA=--not-this\r\nEXTRA=\"--node_ip 10.0.0.5 \\\n  --switch\"\r\n");
        let shown = "ExecStart={ path=/k ; argv[]=/k --a=1 $OWN $UNSET $EXTRA ; ignore_errors=no }\n\
                     Environment=\"OWN=--b=2 --c\" EXTRA=--lost\nEnvironmentFiles=/early (ignore_errors=yes)\n\
                     EnvironmentFiles=/late (ignore_errors=yes)\nEnvironmentFiles=/absent (ignore_errors=yes)";
        let flags = Invocation::parse(shown).flags(&test.host).unwrap();
        let seen: Vec<_> =
            flags.iter().map(|flag| (&*flag.name, flag.value.as_deref(), flag.file.is_some())).collect();
        let expected = [
            ("a", Some("1"), false),
            ("b", Some("2"), false),
            ("c", None, false),
            ("node-ip", Some("10.0.0.5"), true),
            ("switch", None, true),
        ];
        assert_eq!(seen, expected);
    }
}
