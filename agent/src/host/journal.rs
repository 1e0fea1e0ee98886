//! What a unit's own program has logged.

use std::time::Duration;

use super::Host;

const LONGEST_LINE: usize = 500;
/// What a kubelet that runs says when it cannot become a node, the most telling first.
const REFUSALS: [&str; 3] = ["Unable to register node", "ensure lease", "Unable to update node status"];

impl Host {
    async fn log_of(&self, unit: &str, lines: &str) -> Option<String> {
        let unit = format!("_SYSTEMD_UNIT={unit}");
        let arguments = ["--boot", "--lines", lines, "--output=cat", "--quiet", "--no-pager", &unit];
        self.system.run("journalctl", &arguments, Duration::from_secs(3)).await.ok()
    }

    /// After a panic, its cause and not its stack.
    pub(super) async fn last_log_line(&self, unit: &str) -> Option<String> {
        let log = self.log_of(unit, "100").await?;
        let last = log.trim_end().lines().next_back()?;
        let is_frame = last.contains(".go:") && last.contains(" +0x");
        shortened(log.lines().rfind(|line| is_frame && line.starts_with("panic: ")).unwrap_or(last))
    }

    /// Why a kubelet that runs does not register, without the time and place that begin its line.
    pub(crate) async fn kubelets_complaint(&self, unit: &str) -> Option<String> {
        let log = self.log_of(unit, "500").await?;
        let line = REFUSALS.iter().find_map(|words| log.lines().rfind(|line| line.contains(words)))?;
        shortened(line.split_once("] ").map_or(line, |(_, text)| text))
    }
}

fn shortened(line: &str) -> Option<String> {
    Some(line.trim().chars().take(LONGEST_LINE).collect()).filter(|line: &String| !line.is_empty())
}
