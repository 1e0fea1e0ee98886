//! Which disk is used. It is pure.

use itertools::Itertools;

use super::problem;
use super::survey::{Content, Disk};
use crate::model::{Problem, StateDisk};

#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Choice {
    #[display("mount {partition}, which is Muster's")]
    Reuse { partition: String },
    #[display("format {}, and mount it", disk.device)]
    Format { disk: Disk },
}

pub fn choose(disks: &[Disk], wanted: &StateDisk) -> Result<Choice, Problem> {
    // In a shared enclosure, a disk of Muster's that the setting does not name may be another machine's.
    let named = disks.iter().filter(|disk| disk.fits(wanted)).collect_vec();
    let own = named.iter().flat_map(|disk| match &disk.content {
        Content::Own(partitions) => partitions.as_slice(),
        _ => &[],
    });
    match own.collect_vec()[..] {
        [] => {}
        [partition] => return Ok(Choice::Reuse { partition: partition.clone() }),
        ref several => {
            let message = format!("{} are all Muster's, so none is used", several.iter().join(" and "));
            return Err(problem(message, "take out the disk that came from another machine"));
        }
    }
    let with = |content: Content| named.iter().copied().filter(|disk| disk.content == content).collect_vec();
    // It may be Muster's own, or a second blank one.
    let is_doubtful = |disk: &&&Disk| matches!(disk.content, Content::Unreadable(_) | Content::Doubtful(_));
    if let Some(disk) = named.iter().find(is_doubtful) {
        return Err(problem(disk.to_string(), "mend or replace that disk, or name another in state-disk"));
    }
    let unfinished = with(Content::Unfinished);
    match if unfinished.is_empty() { with(Content::Blank) } else { unfinished }[..] {
        [disk] => Ok(Choice::Format { disk: disk.clone() }),
        [] if named.is_empty() => {
            Err(problem(format!("no disk fits {wanted}"), "add a disk, or correct state-disk"))
        }
        [] => Err(problem(
            named.iter().join("; "),
            "if a local disk's data may go, erase it with `blkdiscard --zeroout`",
        )),
        ref several => {
            let message = format!("{} are all blank", several.iter().map(|disk| &disk.device).join(" and "));
            Err(problem(message, "name one in state-disk; `muster-agent disk --dry-run` lists their names"))
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn disks(contents: Vec<Content>) -> Vec<Disk> {
        let disk = |(number, content)| Disk {
            device: format!("/dev/d{number}"),
            ids: vec![format!("/dev/disk/by-id/{}-{number}", if number % 2 == 0 { "even" } else { "odd" })],
            bytes: 1 << 40,
            content,
        };
        contents.into_iter().enumerate().map(disk).collect()
    }

    fn chosen(wanted: &str, contents: &[Content]) -> String {
        let choice = choose(&disks(contents.to_vec()), &wanted.parse().unwrap());
        choice.map_or_else(|problem| problem.message, |choice| choice.to_string())
    }

    fn own() -> Content {
        Content::Own(vec!["/dev/own".to_owned()])
    }

    #[test]
    fn each_case_has_its_words() {
        use Content::{Blank, Doubtful, Refused, Unfinished, Unreadable};
        let (ext4, broken) = (Refused("holds ext4".to_owned()), Unreadable("EIO".to_owned()));
        for (wanted, contents, words) in [
            ("blank", vec![ext4.clone(), Blank], "format /dev/d1,"),
            ("blank", vec![Blank, own()], "mount /dev/own"),
            ("blank", vec![Blank, Unfinished], "format /dev/d1,"),
            ("blank", vec![Blank, Blank], "/dev/d0 and /dev/d1 are all blank"),
            ("blank", vec![own(), own(), Blank], "none is used"),
            ("blank", vec![Blank, broken.clone()], "/dev/d1 cannot be read"),
            ("blank", vec![Blank, Doubtful("is removable".to_owned())], "/dev/d1 may be Muster's, but is"),
            ("blank", vec![], "no disk fits blank"),
            ("/dev/disk/by-id/odd-1", vec![own(), Blank], "format /dev/d1,"),
            ("/dev/disk/by-id/odd-1", vec![own()], "no disk fits"),
            ("/dev/disk/by-id/even-0", vec![Blank, broken, Blank], "format /dev/d0,"),
            ("/dev/disk/by-id/even-0", vec![ext4, Blank], "/dev/d0 holds ext4"),
            ("/dev/disk/by-id/odd-*", vec![Blank, Blank, Blank], "format /dev/d1,"),
            ("/dev/disk/by-id/odd", vec![Blank, Blank], "no disk fits"),
        ] {
            assert!(chosen(wanted, &contents).contains(words), "{words}: {}", chosen(wanted, &contents));
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn only_a_wanted_disk_that_holds_nothing_is_formatted_and_never_beside_an_own_one(
            contents in prop::collection::vec(prop::sample::select(vec![
                Content::Blank, Content::Unfinished, Content::Unmarked, own(),
                Content::Refused(String::new()), Content::Unreadable(String::new()), Content::Doubtful(String::new()),
            ]), 0..5),
            wanted in prop::sample::select(vec!["blank", "/dev/disk/by-id/even-*", "/dev/disk/by-id/odd-1"]),
        ) {
            let disks = disks(contents);
            let is_wanted = |disk: &Disk| wanted == "blank" || disk.ids[0].starts_with(wanted.trim_end_matches('*'));
            let has_own = disks.iter().any(|disk| is_wanted(disk) && disk.content == own());
            match choose(&disks, &wanted.parse().unwrap()) {
                Ok(Choice::Format { disk }) => {
                    prop_assert!(matches!(disk.content, Content::Blank | Content::Unfinished));
                    prop_assert!(is_wanted(&disk) && !has_own);
                }
                Ok(Choice::Reuse { .. }) => prop_assert!(has_own),
                Err(_) => {}
            }
        }
    }
}
