//! `reset`: leaves the cluster.

use serde::Serialize;

use super::output::{Format, json, to_stderr, to_stdout};
use super::{Failure, confirm, require_root, require_valid};
use crate::config::{Flags, Loader};
use crate::host::Host;
use crate::reconcile::drain;
use crate::reconcile::reset::{has_left, leave, preview, refuse_datastore_host, would_end_pods};

#[derive(clap::Args)]
pub struct Args {
    /// Show what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// First evict the node's pods, within their disruption budgets
    #[arg(long)]
    drain: bool,
    #[arg(long, short, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Default, Serialize)]
struct Done {
    version: u32,
    changed: bool,
    node: Option<String>,
    /// What a reset would do, where that was shown first.
    actions: Vec<String>,
    error: Option<String>,
}

pub async fn run(host: Host, args: Args) -> Result<(), Failure> {
    let mut done = Done { version: 1, ..Done::default() };
    let result = reset(&host, &args, &mut done).await;
    if args.output == Format::Json {
        json(&Done { error: result.as_ref().err().map(|failure| failure.text.clone()), ..done });
    }
    result
}

async fn reset(host: &Host, args: &Args, done: &mut Done) -> Result<(), Failure> {
    let say = if args.output == Format::Text { to_stdout } else { to_stderr };
    require_root()?;
    // Broken settings must not keep a node from leaving.
    let loader = Loader::new(host.clone(), args.flags.clone());
    let settings = loader.local();
    if args.drain {
        // But a drain must not get another deadline than the one that was meant.
        require_valid(&loader)?;
    }
    refuse_datastore_host(host).await?;
    if !args.drain && would_end_pods(host, settings.clone()).await {
        to_stderr("warning: pods run here, and a reset ends them within 5 s; --drain evicts them first");
    }
    if args.dry_run || !args.yes {
        done.actions.extend(args.drain.then(|| "cordon the Node, and evict its pods".to_owned()));
        done.actions.extend(preview(host, &settings).await?);
        say(&format!("A reset would:\n  {}\n  record that the node left", done.actions.join("\n  ")));
        say("Mounted volumes, images and all that is not listed stay. emptyDir volumes go.");
        if args.dry_run {
            return Ok(());
        }
        confirm("Reset this node?")?;
    }
    if args.drain {
        drain(host, settings.clone(), loader.load().await.drain_timeout).await?;
    }
    done.changed = !has_left(host, settings.clone()).await;
    done.node = leave(host, settings).await?;
    say("The node is reset, and stays out until `muster-agent join`.");
    if let Some(name) = &done.node {
        say(&format!("A node may not delete its own Node: run `kubectl delete node {name}`."));
    }
    Ok(())
}
