//! The deploy engine's `Host` on the command line. It reports one App's progress, and has no siblings and no hub.

use std::sync::Arc;

use futures::future::BoxFuture;
use parking_lot::Mutex;

use crate::api::PendingRemoval;
use crate::deploy::{Holder, Host, Op, RemovalDecision, Sibling};
use crate::error::Result;
use crate::model::{ObjectKey, ObjectRef};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeployEvent {
    Started,
    /// An object has been written or deleted.
    Changed(Op),
    Waiting,
    Warning,
    Done,
    Failed,
}

/// Takes an App's name, an event and the event's text, which holds no secret.
pub type EventSink = fn(&str, DeployEvent, &str);

/// The default reports nothing, and is for dry runs.
#[derive(Default)]
pub(super) struct Reporter {
    pub app: String,
    pub sink: Option<EventSink>,
    pub holder: Holder,
    /// The tokens of `--approve`.
    pub approvals: Vec<String>,
    /// The warnings and the latest other event, which are not reported again.
    pub reported: Mutex<Vec<(DeployEvent, String)>>,
}

impl Reporter {
    pub fn report(&self, event: DeployEvent, text: &str) {
        let (entry, mut reported) = ((event, text.to_owned()), self.reported.lock());
        if reported.contains(&entry) {
            return;
        }
        reported.retain(|(earlier, _)| event == DeployEvent::Warning || *earlier == DeployEvent::Warning);
        reported.push(entry);
        self.sink.inspect(|sink| sink(&self.app, event, text));
    }
}

impl Host for Reporter {
    fn holder(&self) -> Holder {
        self.holder.clone()
    }

    /// Prunes and moves are not held here, since the user has asked for this very deploy.
    fn removal_decision(&self, removal: &PendingRemoval) -> RemovalDecision {
        let is_held = removal.is_crd_change() && !self.approvals.contains(&removal.id);
        if is_held { RemovalDecision::Wait } else { RemovalDecision::Delete }
    }

    fn record_location(&self, _: Vec<ObjectRef>) -> BoxFuture<'_, Result<()>> {
        Box::pin(async { Ok(()) })
    }

    fn siblings(&self) -> Vec<Sibling> {
        Vec::new()
    }

    fn sibling_lock(&self) -> Arc<tokio::sync::Mutex<()>> {
        Arc::default()
    }

    fn event(&self, _: &'static str, message: String) {
        self.sink.inspect(|sink| sink(&self.app, DeployEvent::Warning, &message));
    }

    fn changed(&self, op: Op, key: &ObjectKey) {
        self.report(DeployEvent::Changed(op), &key.to_string());
    }
}
