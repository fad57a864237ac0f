//! Runs a render within the memory budget, and keeps one that has run into a limit from repeating at full cost.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::{RenderOutput, RenderPlan, failed};
use crate::error::{Failure, Result};
use crate::util::Digest;
use crate::util::budget::{self, Metered};

/// A template that has failed for this many inputs, and has worked for none, is tried for one input at a time.
const FAILED_INPUTS: usize = 3;
/// The first and the longest pause of one input. They are longer than the template's, so that the next try goes to another input.
const INPUT_PAUSES: [Duration; 2] = [Duration::from_secs(60), Duration::from_secs(600)];
/// These stay short, because they also hold back corrected values.
const TEMPLATE_PAUSES: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(60)];
/// How long a failure is kept after its pause.
const KEPT_FOR: Duration = Duration::from_secs(3600);

/// What a render is remembered by.
#[derive(Clone, Copy)]
pub(super) struct RenderKey {
    /// The hub namespace, the files and the steps, which the Apps of an AppSet have in common.
    pub template: Digest,
    /// All else that the output depends on.
    pub input: Digest,
}

#[derive(Default)]
pub(super) struct RenderLimits(Mutex<HashMap<Digest, Arc<Template>>>);

#[derive(Default)]
struct Template {
    history: Mutex<History>,
    /// Ends the renders that are under way when the template is paused.
    paused: Notify,
}

#[derive(Default)]
struct History {
    has_worked: bool,
    inputs: HashMap<Digest, Pause>,
    all: Option<Pause>,
}

struct Pause {
    failure: Failure,
    length: Duration,
    until: Instant,
}

impl Pause {
    /// Twice as long as the `last` pause, or else `first`.
    fn after(last: Option<&Self>, [first, longest]: [Duration; 2], failure: Failure) -> Self {
        let length = last.map_or(first, |last| (last.length * 2).min(longest));
        Self { failure, length, until: Instant::now() + length }
    }

    fn check(&self) -> Result<()> {
        if Instant::now() < self.until { Err(self.failure.clone()) } else { Ok(()) }
    }
}

impl History {
    fn admit(&mut self, input: Digest, deadline: Duration) -> Result<()> {
        self.inputs.get(&input).map_or(Ok(()), Pause::check)?;
        if let Some(all) = &mut self.all {
            all.check()?;
            // This render is the one try. Its outcome replaces this time.
            all.until = Instant::now() + deadline + all.length;
        }
        Ok(())
    }

    /// Returns whether the template is now paused for all inputs.
    fn fail(&mut self, input: Digest, failure: &Failure, limit: &str) -> bool {
        self.forget_old();
        self.inputs.insert(input, Pause::after(self.inputs.get(&input), INPUT_PAUSES, failure.clone()));
        if !self.has_worked && self.inputs.len() >= FAILED_INPUTS {
            let message =
                format!("the template waits for its next try, because it has failed for other inputs: {limit}");
            self.all = Some(Pause::after(self.all.as_ref(), TEMPLATE_PAUSES, Failure::new(failure.reason, message)));
        }
        self.all.is_some()
    }

    /// Returns whether any failure is left.
    fn forget_old(&mut self) -> bool {
        self.inputs.retain(|_, pause| pause.until.elapsed() < KEPT_FOR);
        !self.inputs.is_empty()
    }
}

impl RenderLimits {
    /// Gives each run of a tool `deadline`.
    pub async fn run(&self, plan: RenderPlan, deadline: Duration) -> Result<RenderOutput> {
        let render = budget::metered(|| Box::pin(plan.clone().run(deadline)));
        self.run_unless_paused(plan.key(), deadline, render).await
    }

    async fn run_unless_paused<T>(
        &self,
        key: RenderKey,
        deadline: Duration,
        render: impl Future<Output = Metered<Result<T>>>,
    ) -> Result<T> {
        let template = self.template(key.template);
        let paused = template.paused.notified();
        template.history.lock().admit(key.input, deadline)?;
        let pause = async {
            paused.await;
            template.history.lock().all.as_ref().map(|all| all.failure.clone())
        };
        let Metered { output, limit } = tokio::select! {
            biased;
            Some(failure) = pause => return Err(failure),
            metered = render => metered,
        };
        let mut history = template.history.lock();
        let Some(limit) = limit else {
            history.inputs.remove(&key.input);
            (history.has_worked, history.all) = (history.has_worked || output.is_ok(), None);
            return output;
        };
        // A step may have passed over the error, and redaction may have masked its numbers.
        let mut failure = output.err().unwrap_or_else(|| failed(&limit));
        if !failure.message.contains(&limit) {
            failure.message += &format!("; {limit}");
        }
        if history.fail(key.input, &failure, &limit) {
            template.paused.notify_waiters();
        }
        Err(failure)
    }

    fn template(&self, key: Digest) -> Arc<Template> {
        let mut templates = self.0.lock();
        if templates.len() >= templates.capacity().max(1024) {
            templates.retain(|_, template| Arc::strong_count(template) > 1 || template.history.lock().forget_old());
        }
        templates.entry(key).or_default().clone()
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::time::{advance, sleep};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// Renders that take as many seconds as their input's number. The inputs from 10 up run into a limit.
    #[derive(Default)]
    struct Renders {
        limits: RenderLimits,
        finished: Mutex<Vec<u32>>,
    }

    impl Renders {
        async fn run(&self, input: u32) -> Result<()> {
            let render = async {
                sleep(SECOND * input).await;
                self.finished.lock().push(input);
                let limit = (input >= 10).then(|| "too large".to_owned());
                Metered { output: limit.as_ref().map_or(Ok(()), |_| Err(failed("masked"))), limit }
            };
            let key = RenderKey { template: Digest::of(["template"]), input: Digest::of([input.to_string()]) };
            self.limits.run_unless_paused(key, SECOND * 60, render).await
        }

        fn finished(&self) -> Vec<u32> {
            std::mem::take(&mut *self.finished.lock())
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_input_past_a_limit_is_tried_again_after_pauses_that_grow() {
        let renders = Renders::default();
        for (wait, runs) in [(0, 1), (59, 0), (1, 1), (119, 0), (1, 1)] {
            advance(SECOND * wait).await;
            assert_eq!(renders.run(10).await.unwrap_err().message, "masked; too large");
            assert_eq!(renders.finished().len(), runs, "after {wait} s");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_template_that_works_for_no_input_is_tried_for_one_at_a_time() {
        let renders = Renders::default();
        let all = || join_all((10..40).map(|input| renders.run(input)));
        assert!(all().await.iter().all(|result| result.as_ref().is_err_and(|it| it.message.ends_with("too large"))));
        assert_eq!(renders.finished(), [10, 11, 12]);
        advance(TEMPLATE_PAUSES[0]).await;
        all().await;
        assert_eq!(renders.finished(), [13]);

        advance(TEMPLATE_PAUSES[0] * 2).await;
        assert_eq!((renders.run(1).await, renders.run(2).await), (Ok(()), Ok(())));
    }

    #[tokio::test(start_paused = true)]
    async fn the_failures_of_some_inputs_stop_no_other_once_the_template_has_worked() {
        let renders = Renders::default();
        join_all([1, 10, 11, 12, 13].map(|input| renders.run(input))).await;
        assert_eq!((renders.run(2).await, renders.finished()), (Ok(()), vec![1, 10, 11, 12, 13, 2]));
    }
}
