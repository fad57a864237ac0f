//! The errors of requests to an API server. Only this module reads a server's message. Other code asks for the cause.

use std::fmt;

use serde_json::Value;

use crate::redaction::{Redactor, SecretFields};
use crate::util::truncate_middle;
use crate::{api::Reason, error::Failure};

const IMMUTABLE: [&str; 10] = [
    "immutable",
    "may not be changed",
    "cannot be changed",
    "cannot be updated",
    "self == oldSelf",
    "may not change once set",
    "cannot change roleRef",
    "updates to statefulset spec",
    "pod updates may not change",
    "are forbidden",
];
const TRANSIENT: [&str; 7] = [
    "failed calling webhook",
    "conversion webhook",
    "being terminated",
    "definition is terminating",
    "error looking up service account",
    "status unknown for quota",
    "etcdserver",
];
const EXCLUSIVE: [&str; 3] = ["may not be specified when", "may not specify more than", "may not have more than"];
const UNREADABLE_APPLY: &str = "failed to create typed patch object";
const UNDECLARED: &str = ": field not declared in schema";

fn says(message: &str, signs: &[&str]) -> bool {
    signs.iter().any(|sign| message.contains(sign))
}

/// How the server says that two fields do not go together.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FieldClash {
    /// A field excludes another field beside it.
    Exclusive,
    /// Two items of a list have one value in a field.
    Duplicate,
    /// An item needs a name, because it is not alone.
    Unnamed,
}

/// Why the server cannot read an applied object by its schema.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SchemaFault {
    UnknownField,
    /// Several items of a list have the same key.
    DuplicateItem,
}

#[derive(Clone, Debug)]
pub enum ApiError {
    /// The API server refused the request.
    Status {
        code: u16,
        message: String,
        /// `details` of the server's Status, or null.
        details: Value,
    },
    /// Something answered, but not as an API server does for a kind that it serves.
    NotKubernetes { code: u16 },
    /// No answer came. A write may or may not have happened.
    Transport(String),
    /// The answer is past a limit, which the text names. A write may or may not have happened.
    TooLarge(String),
    /// Other answers hold the memory that this one needs. A write may or may not have happened.
    NoMemory,
}

impl ApiError {
    pub(crate) fn from_response(code: u16, body: &[u8]) -> Self {
        match super::answer::parse_json(code, body) {
            Ok(status) if status["kind"] == "Status" => Self::from_status(code, status),
            Err(error @ Self::TooLarge(_)) => error,
            // The body stays out of the error: a kubeconfig may point at any server that the hub reaches.
            _ => Self::NotKubernetes { code },
        }
    }

    pub(crate) fn from_status(code: u16, mut status: Value) -> Self {
        let message = truncate_middle(status["message"].as_str().unwrap_or_default(), 64 << 10);
        Self::Status { code, message, details: status.get_mut("details").map(Value::take).unwrap_or_default() }
    }

    /// The error without any value that may be secret, if one of `objects` may hold such a value.
    ///
    /// `objects` are what was sent and the live object, since validation, admission and the field manager quote either.
    #[must_use]
    pub fn without_secrets_of<'a>(&self, objects: impl IntoIterator<Item = &'a Value> + Clone) -> Self {
        match objects.clone().into_iter().any(|object| SecretFields::of(object).may_be_in(object)) {
            true => self.redacted(Redactor::about(objects)),
            false => self.clone(),
        }
    }

    pub(crate) fn redacted(&self, mut redactor: Redactor) -> Self {
        let Self::Status { code, message, details } = self else { return self.clone() };
        // A cause may name a field that the object lacks. What stands in brackets is a key of the object's own.
        let fields = self.causes().flat_map(|(_, field, _)| field.split(']'));
        fields.for_each(|part| redactor.allow(part.split('[').next().unwrap_or_default()));
        Self::Status { code: *code, message: redactor.message(message), details: details.clone() }
    }

    /// The HTTP status, if an answer came.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Status { code, .. } | Self::NotKubernetes { code } => Some(*code),
            Self::Transport(_) | Self::TooLarge(_) | Self::NoMemory => None,
        }
    }

    pub fn is(&self, code: u16) -> bool {
        self.code() == Some(code)
    }

    /// Whether the API server says that a named object does not exist. A proxy's 404 proves nothing.
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Status { code: 404, details, .. } if details["name"].is_string())
    }

    /// Whether the API server says that an object of this resource (`pods`) does not exist.
    pub fn lacks(&self, plural: &str) -> bool {
        matches!(self, Self::Status { code: 404, details, .. } if details["kind"] == plural)
    }

    /// The causes that the server lists, as reason, field and message. They may quote secrets, so they are not for showing.
    pub fn causes(&self) -> impl Iterator<Item = (&str, &str, &str)> {
        let causes = if let Self::Status { details, .. } = self { details["causes"].as_array() } else { None };
        causes.into_iter().flatten().map(|cause| {
            let text = |key: &str| cause[key].as_str().unwrap_or_default();
            (text("reason"), text("field"), text("message"))
        })
    }

    fn has_cause_saying(&self, signs: &[&str]) -> bool {
        self.causes().any(|(_, field, message)| field != "metadata.uid" && says(message, signs))
    }

    /// Whether the write would change a field that cannot be changed.
    pub fn is_immutable(&self) -> bool {
        self.is(422) && self.has_cause_saying(&IMMUTABLE)
    }

    /// Whether the object that the write names by UID has been recreated.
    pub fn is_uid_mismatch(&self) -> bool {
        self.causes().any(|(_, field, _)| field == "metadata.uid")
    }

    /// Whether an apply without force would change a field that another manager holds.
    pub fn is_field_conflict(&self) -> bool {
        self.causes().any(|(reason, ..)| reason == "FieldManagerConflict")
    }

    /// What the server has found wrong with an applied object before validating it, each with the path of the field or
    /// item, such as `.spec.ports[port=80]`.
    pub fn schema_faults(&self) -> Vec<(SchemaFault, String)> {
        let message = self.to_string();
        let faults = message.split_once(UNREADABLE_APPLY).and_then(|(_, rest)| rest.split_once("): "));
        let fault = |line: &str| match line.trim().split_once(": duplicate entries for key ") {
            Some((list, item)) => Some((SchemaFault::DuplicateItem, format!("{list}{item}"))),
            None => Some((SchemaFault::UnknownField, line.trim().strip_suffix(UNDECLARED)?.to_owned())),
        };
        faults.into_iter().flat_map(|(_, faults)| faults.lines()).filter_map(fault).collect()
    }

    /// Whether there are [`Self::schema_faults`], and all are duplicates.
    pub fn has_only_duplicates(&self) -> bool {
        let faults = self.schema_faults();
        !faults.is_empty() && faults.iter().all(|(fault, _)| *fault == SchemaFault::DuplicateItem)
    }

    /// Whether an apply fails on a field that is not in the applied object, and that another API version lacks.
    pub fn is_version_mismatch(&self) -> bool {
        let message = self.to_string();
        self.is(500) && message.contains(UNDECLARED) && !message.contains(UNREADABLE_APPLY)
    }

    /// Whether the same write should succeed soon without anybody's help.
    pub fn is_transient(&self) -> bool {
        let message = self.to_string();
        matches!(self, Self::NoMemory)
            || matches!(self.code(), Some(429 | 502..=504))
            || (says(&message, &TRANSIENT) && !message.contains("too large"))
    }

    /// Whether the write lacks another object, such as its namespace. Admission reports that under any HTTP status.
    pub fn is_missing_object(&self) -> bool {
        self.to_string().ends_with("not found")
    }

    /// Whether RBAC, a quota or an admission policy denies the write. A terminating namespace does not count.
    pub fn is_denied(&self) -> bool {
        let message = self.to_string();
        self.code().is_some() && says(&message, &["forbidden", "denied"]) && !message.contains("being terminated")
    }

    /// Each pair of fields that validation refuses together, with the path of one of them. The path has no indices,
    /// since those count in an object that was never stored.
    pub fn clashes(&self) -> impl Iterator<Item = (FieldClash, Vec<&str>)> {
        self.causes().filter(|_| self.is(422)).filter_map(|(reason, field, message)| {
            let clash = match reason {
                "FieldValueDuplicate" => FieldClash::Duplicate,
                "FieldValueRequired" if field.ends_with("].name") => FieldClash::Unnamed,
                _ if says(message, &EXCLUSIVE) => FieldClash::Exclusive,
                _ => return None,
            };
            Some((clash, field.split('.').filter_map(|segment| segment.split('[').next()).collect()))
        })
    }

    /// Whether there are any [`Self::clashes`], which may be the live object's fault.
    pub fn is_clash(&self) -> bool {
        self.clashes().next().is_some()
    }

    /// The failure to show for `action`. `reason` applies unless the cluster or the rights are at fault.
    pub fn failure(&self, reason: Reason, action: impl fmt::Display) -> Failure {
        let reason = match self {
            Self::Transport(_) => Reason::ClusterUnreachable,
            _ if self.is(401) => Reason::Unauthorized,
            // Admission also answers 403, but only authorization speaks of the user.
            Self::Status { code: 403, message, .. } if message.to_lowercase().contains("user \"") => Reason::Forbidden,
            _ => reason,
        };
        Failure::new(reason, format!("{action}: {self}"))
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status { code: 401, .. } => f.write_str("the cluster rejects the credentials (HTTP 401)"),
            Self::Status { code, message, .. } if message.is_empty() => write!(f, "HTTP {code}"),
            Self::Status { message, .. } | Self::Transport(message) | Self::TooLarge(message) => f.write_str(message),
            Self::NoMemory => f.write_str("other answers hold the memory that this one needs (--memory-budget)"),
            Self::NotKubernetes { code: 503 } => {
                f.write_str("the service is unavailable (HTTP 503); check `kubectl get apiservices`")
            }
            Self::NotKubernetes { code } => {
                write!(f, "the server answered HTTP {code}, but not with a Kubernetes object")
            }
        }
    }
}

impl std::error::Error for ApiError {}

/// For a request to which one HTTP status is an expected answer.
pub trait Tolerate<T> {
    /// `None` in place of an error that has this status.
    fn tolerate(self, code: u16) -> Result<Option<T>, ApiError>;
}

impl<T> Tolerate<T> for Result<T, ApiError> {
    fn tolerate(self, code: u16) -> Result<Option<T>, ApiError> {
        self.map(Some).or_else(|error| if error.is(code) { Ok(None) } else { Err(error) })
    }
}

/// The failure of a request to the hub, which must not be mistaken for a target's outage.
pub(crate) fn hub_error(action: impl fmt::Display, error: &ApiError) -> Failure {
    Failure::new(Reason::HubError, format!("{action} on the hub: {error}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn status(code: u16, message: &str) -> ApiError {
        ApiError::from_status(code, json!({"message": message}))
    }

    fn invalid(reason: &str, field: &str, message: &str) -> ApiError {
        let cause = json!({"reason": reason, "field": field, "message": message});
        ApiError::from_status(422, json!({"details": {"causes": [cause]}}))
    }

    #[test]
    fn each_answer_has_only_its_own_causes() {
        let value = "FieldValueInvalid";
        for (error, expected) in [
            (invalid(value, "spec.selector", "field is immutable"), "immutable"),
            (invalid(value, "metadata.uid", "field is immutable"), "uid"),
            (status(500, "failed to prune fields: .spec.a: field not declared in schema"), "version"),
            (status(500, "failed to create typed patch object (a): .spec.a: field not declared in schema"), "schema"),
            (invalid(value, "spec.replicas", "must be greater than 0"), ""),
            (invalid("FieldManagerConflict", ".data.a", "conflict with \"helm\""), "conflict"),
            (invalid("FieldValueDuplicate", "spec.ports[1].name", ""), "clash"),
            (status(429, ""), "transient"),
            (ApiError::NotKubernetes { code: 503 }, "transient"),
            (status(500, "etcdserver: leader changed"), "transient"),
            (status(500, "etcdserver: request is too large"), ""),
            (status(403, "is forbidden: namespace a is being terminated"), "transient"),
            (status(403, "is forbidden: exceeded quota"), "denied"),
            (status(400, "admission webhook \"a\" denied the request"), "denied"),
            (status(401, "denied"), ""),
            (ApiError::Transport("permission denied".into()), ""),
            (status(404, "namespaces \"a\" not found"), "missing"),
        ] {
            let causes = [
                ("immutable", error.is_immutable()),
                ("uid", error.is_uid_mismatch()),
                ("version", error.is_version_mismatch()),
                ("schema", !error.schema_faults().is_empty()),
                ("conflict", error.is_field_conflict()),
                ("clash", error.is_clash()),
                ("transient", error.is_transient()),
                ("denied", error.is_denied()),
                ("missing", error.is_missing_object()),
            ];
            assert_eq!(causes.iter().filter(|it| it.1).map(|it| it.0).collect::<String>(), expected, "{error:?}");
        }
    }

    #[test]
    fn a_clash_has_its_path_without_indices() {
        for (reason, field, message, clash) in [
            ("FieldValueDuplicate", "spec.ports[1].name", "", Some(FieldClash::Duplicate)),
            ("FieldValueRequired", "spec.ports[1].name", "", Some(FieldClash::Unnamed)),
            ("FieldValueForbidden", "spec.ports[1].name", "may not specify more than 1", Some(FieldClash::Exclusive)),
            ("FieldValueRequired", "spec.ports[1].port", "", None),
        ] {
            let expected = clash.map(|clash| (clash, vec!["spec", "ports", "name"]));
            assert_eq!(invalid(reason, field, message).clashes().next(), expected, "{reason} {field}");
        }
    }
}
