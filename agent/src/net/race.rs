//! Tries several endpoints so that a dead or slow one costs little.

use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};

const HEAD_START: Duration = Duration::from_millis(200);
/// However long the list, every attempt has begun after this long.
const ALL_STARTED: Duration = Duration::from_millis(600);

/// Starts the attempts in order, each when the one before has failed or had its head start.
/// Gives the first success, or every error in the order of the attempts.
pub async fn race<T, E, F>(attempts: Vec<F>) -> Result<T, Vec<E>>
where
    F: Future<Output = Result<T, E>>,
{
    let head_start = HEAD_START.min(ALL_STARTED / u32::try_from(attempts.len().max(1)).unwrap_or(u32::MAX));
    let mut waiting = attempts.into_iter().enumerate();
    let mut running = FuturesUnordered::new();
    let mut errors = Vec::new();
    loop {
        if let Some((place, attempt)) = waiting.next() {
            running.push(async move { attempt.await.map_err(|error| (place, error)) });
        }
        tokio::select! {
            biased;
            ended = running.next() => match ended {
                Some(Ok(won)) => return Ok(won),
                Some(Err(error)) => errors.push(error),
                None => break,
            },
            () = tokio::time::sleep(head_start), if waiting.len() > 0 => {}
        }
    }
    errors.sort_by_key(|(place, _)| *place);
    Err(errors.into_iter().map(|(_, error)| error).collect())
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;

    async fn after(millis: u64, result: Result<u8, u8>) -> Result<u8, u8> {
        sleep(Duration::from_millis(millis)).await;
        result
    }

    #[tokio::test(start_paused = true)]
    async fn many_black_holes_cost_under_a_second() {
        let start = Instant::now();
        let mut attempts: Vec<_> = (0..20).map(|_| after(4000, Err(0))).collect();
        attempts.push(after(10, Ok(7)));
        assert_eq!(race(attempts).await, Ok(7));
        assert!(start.elapsed() < Duration::from_secs(1));
    }

    #[tokio::test(start_paused = true)]
    async fn a_healthy_first_choice_wins_and_errors_keep_their_order() {
        assert_eq!(race(vec![after(50, Ok(1)), after(0, Ok(2))]).await, Ok(1));
        assert_eq!(race(vec![after(900, Err(1)), after(0, Err(2))]).await, Err(vec![1, 2]));
    }
}
