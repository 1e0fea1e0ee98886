//! `fleet approve` and `fleet retire`: they write a file, which the service follows.

use itertools::Itertools;

use super::output::{columns, to_stderr, to_stdout};
use super::{Failure, confirm, fleet, require, require_root};
use crate::config::check_node_name;
use crate::host::Host;
use crate::model::{Exit, Fingerprint, plain_text};
use crate::serve::{Bindings, Options, Row, State, one_line};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Bind a machine that has proved its identity to a name
    Approve(Approve),
    /// Admit a name no more, and have its node leave and erase its keys
    Retire(Retire),
}

#[derive(clap::Args)]
pub struct Approve {
    /// As the machine's console and `fleet` show it
    #[arg(required_unless_present = "matching", requires = "name")]
    fingerprint: Option<Fingerprint>,
    /// The node's name. One that is bound to another machine is bound anew
    #[arg(long)]
    name: Option<String>,
    /// An entry of node.roles, where the name's row gives none
    #[arg(long)]
    role: Option<String>,
    /// Take the name even from a machine that still reports, or the machine from another name
    #[arg(long)]
    replace: bool,
    /// Approve each waiting machine that alone fits a row of the inventory which is bound to none
    #[arg(long, conflicts_with_all = ["fingerprint", "name", "role", "replace"])]
    matching: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    service: Service,
}

#[derive(clap::Args)]
pub struct Retire {
    /// The node's name
    name: String,
    /// Admit the name again
    #[arg(long)]
    undo: bool,
    #[command(flatten)]
    service: Service,
}

#[derive(clap::Args)]
struct Service {
    /// The service's view [default: the view-listen of its config]
    #[arg(long)]
    url: Option<String>,
    #[command(flatten, next_help_heading = "As the service was given them")]
    options: Options,
}

fn refused(cause: String) -> Failure {
    Failure::new(Exit::Usage, plain_text(&cause))
}

impl Service {
    async fn machines(&self, host: &Host) -> Result<Vec<Row>, Failure> {
        Ok(fleet::overview(host, self.url.clone(), &self.options, None, "").await?.machines)
    }

    /// All of the change is written, or none.
    fn change(
        &self,
        host: &Host,
        edit: impl FnOnce(&mut Bindings) -> Result<String, Failure>,
    ) -> Result<(), Failure> {
        let mut bindings = Bindings::open(host, &self.options).map_err(refused)?;
        let done = edit(&mut bindings)?;
        let path = bindings.save().map_err(|cause| Failure::new(Exit::NotReached, cause))?;
        to_stdout(&done);
        to_stderr(&format!("Wrote {}; copy it to any replica.", path.display()));
        Ok(())
    }
}

pub async fn run(host: &Host, command: Command) -> Result<(), Failure> {
    require_root()?;
    match command {
        Command::Approve(args) => match (&args.fingerprint, &args.name) {
            (Some(fingerprint), Some(name)) => {
                approve_one(host, &args, fingerprint, &name.to_lowercase()).await
            }
            _ => approve_matching(host, &args).await,
        },
        Command::Retire(args) => retire(host, &args),
    }
}

async fn approve_one(
    host: &Host,
    args: &Approve,
    fingerprint: &Fingerprint,
    name: &str,
) -> Result<(), Failure> {
    let machines = args.service.machines(host).await?;
    let has_proved = |identity: &Fingerprint| {
        machines.iter().find(|row| row.identity.as_ref() == Some(identity) && row.identity_kind.is_some())
    };
    let machine = has_proved(fingerprint).ok_or_else(|| {
        let next =
            "see `muster-agent fleet --state waiting` where the machines ask, or put it in the inventory";
        refused(format!("no machine has proved this fingerprint to the service; {next}"))
    })?;
    args.service.change(host, |bindings| {
        let holder = bindings.identity_of(name).filter(|holder| holder != fingerprint);
        if let Some(other) = bindings.name_of(fingerprint).filter(|other| other != name && !args.replace) {
            return Err(Failure::new(
                Exit::Refused,
                format!("this machine is bound to {other}; to take that name from it, add --replace"),
            ));
        }
        bindings.approve(machine, name, args.role.as_deref()).map_err(refused)?;
        let is_alive = holder.as_ref().and_then(has_proved).is_some_and(|row| row.state != State::Silent);
        let in_use = format!(
            "{name} is bound to a machine that has reported within 5 minutes; if that is gone, add --replace"
        );
        require(!is_alive || args.replace, Exit::Refused, in_use)?;
        let replaced =
            holder.map(|old| format!(", in place of {old}. Any certificate of that machine stays valid"));
        Ok(format!("Bound {name} to {fingerprint}{}.", replaced.unwrap_or_default()))
    })
}

async fn approve_matching(host: &Host, args: &Approve) -> Result<(), Failure> {
    let mut waiting = args.service.machines(host).await?;
    waiting.retain(|row| row.state == State::Waiting);
    let claims = waiting.iter().filter(|row| row.fits_row).counts_by(|row| &row.name);
    let (chosen, others): (Vec<_>, Vec<_>) =
        waiting.iter().partition(|row| row.fits_row && claims.get(&row.name) == Some(&1));
    for name in claims.iter().filter(|(_, count)| **count > 1).map(|(name, _)| name).sorted() {
        to_stderr(&format!(
            "warning: several machines fit the row of {}; approve the right one by its fingerprint",
            one_line(name, 64)
        ));
    }
    if !others.is_empty() {
        to_stderr(&format!(
            "{} waiting machines are left out; `muster-agent fleet --state waiting` tells why.",
            others.len()
        ));
    }
    require(
        !chosen.is_empty(),
        Exit::NotReached,
        "no waiting machine alone fits a row that is bound to none",
    )?;
    let cells = |row: &&Row| {
        let (address, kind) =
            (row.address.map(|it| it.to_string()), row.identity_kind.map(|it| it.to_string()));
        let identity = row.identity.as_ref().map(Fingerprint::to_string);
        let cells = [&Some(row.name.clone()), &row.role, &address, &row.mac, &row.serial, &kind, &identity];
        cells.map(|cell| one_line(cell.as_deref().unwrap_or("-"), 100)).join("\t")
    };
    let heading = "NAME\tROLE\tADDRESS\tMAC\tSERIAL\tKIND\tFINGERPRINT".to_owned();
    to_stdout(columns([heading].into_iter().chain(chosen.iter().map(cells))).trim_end());
    let machines = format!("{} machine{}", chosen.len(), if chosen.len() == 1 { "" } else { "s" });
    if !args.yes {
        confirm(&format!("A MAC and a serial are only stated. Approve {machines}?"))?;
    }
    args.service.change(host, |bindings| {
        for machine in &chosen {
            let name = &machine.name;
            let is_free = bindings.is_known(name) && bindings.identity_of(name).is_none();
            require(
                is_free,
                Exit::Refused,
                plain_text(&format!("{name} has lost its row or been bound since; nothing was done")),
            )?;
            bindings.approve(machine, name, None).map_err(refused)?;
        }
        Ok(format!("Approved {machines}."))
    })
}

fn retire(host: &Host, args: &Retire) -> Result<(), Failure> {
    let name = &args.name.to_lowercase();
    check_node_name(name).map_err(refused)?;
    args.service.change(host, |bindings| {
        if args.undo {
            bindings.bring_back(name).map_err(refused)?;
            return Ok(format!("{name} is admitted again. If it has left, run `muster-agent join` on it."));
        }
        require(bindings.is_known(name), Exit::Usage, format!("{name} has no row and no approval; check the name"))?;
        bindings.retire(name);
        let listed = format!(r#"kubectl -n kube-system patch configmap muster-retired -p '{{"data":{{"{name}":""}}}}'"#);
        Ok(format!(
            "Retired {name}. Its agent drains it, leaves, and erases its keys; then run `kubectl delete node {name}`.\n\
             Kubernetes cannot revoke its certificate. To stop that from writing, apply retired-policy.yaml, and run:\n  {listed}"
        ))
    })
}
