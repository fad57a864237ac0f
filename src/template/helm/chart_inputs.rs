//! Finds what a chart's output can depend on by scanning its text. A false positive costs only an extra render.

use std::sync::LazyLock;

use regex::bytes::RegexSet;
use serde_json::Value;

use crate::util::for_each_text;

static PATTERNS: LazyLock<RegexSet> = LazyLock::new(|| {
    RegexSet::new([
        r"(?-u)\{\{",
        r#"(?-u)\blookup\s+[\\"$.(`]"#,
        r"(?-u)\b(rand[A-Z]\w+|uuidv4|gen(PrivateKey|CA|SelfSignedCert|SignedCert)\w*|htpasswd|bcrypt|encryptAES|shuffle)\b",
        r"(?-u)\bCapabilities\b",
        r"(?-u)\bKubeVersion\b|\bCapabilities[^.]",
        r#"(?-u)\bRevision\b|[."]Release[^.]"#,
    ])
    .expect("the patterns are valid")
});

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(in crate::template) struct ChartInputs {
    pub looks_up: bool,
    pub is_random: bool,
    pub reads_capabilities: bool,
    pub reads_version: bool,
    pub reads_revision: bool,
    /// `Chart.yaml` has a `kubeVersion`, which can only fail the render.
    pub limits_version: bool,
}

impl ChartInputs {
    pub fn scan(&mut self, text: &[u8]) {
        let found = PATTERNS.matches(text);
        if found.matched(0) {
            self.looks_up |= found.matched(1);
            self.is_random |= found.matched(2);
            self.reads_capabilities |= found.matched(3);
            self.reads_version |= found.matched(4);
            self.reads_revision |= found.matched(5);
        }
    }

    pub fn scan_value(&mut self, value: &Value) {
        for_each_text(value, |text| self.scan(text.as_bytes()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(text: &str) -> ChartInputs {
        let mut inputs = ChartInputs::default();
        inputs.scan(text.as_bytes());
        inputs
    }

    #[test]
    fn calls_count_and_prose_does_not() {
        for call in [r#"{{ lookup "v1" }}"#, "{{ (lookup\n$v) }}", r#"a: "{{ lookup \"v1\" }}""#, "{{ lookup .v }}"] {
            assert!(of(call).looks_up, "{call}");
        }
        assert_eq!(of("{{ .Values.a }} # a DNS lookup is random"), ChartInputs::default());
        assert!(of("{{ randAlphaNum 8 }}").is_random && of("{{ genCA .a 1 }}").is_random);
        assert!(!of("{{ .Capabilities.APIVersions }}").reads_version && of("{{ toYaml .Capabilities }}").reads_version);
    }
}
