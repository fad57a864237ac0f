use serde_json::json;

use super::*;

fn at(time: &str) -> i64 {
    format!("{time}Z").parse::<Timestamp>().unwrap().as_millisecond()
}

/// Each window is `KIND|SCHEDULE|DURATION`, with a time zone and a `when` as further parts.
fn windows(texts: &[&str]) -> Vec<Window> {
    let window = |text: &&str| {
        let fields = ["kind", "schedule", "duration", "timeZone", "when"].into_iter().zip(text.split('|'));
        serde_json::from_value(Value::from_iter(fields)).unwrap()
    };
    texts.iter().map(window).collect()
}

fn state(texts: &[&str], cluster: &Cluster, now: &str) -> String {
    match closed(&windows(texts), cluster, ("fleet", &Values::new()), at(now)) {
        None => "open".into(),
        Some(Closed::Until(time)) => Timestamp::from_millisecond(time).unwrap().strftime("%FT%R").to_string(),
        Some(Closed::Beyond(time)) if time > at(now) => "never".into(),
        Some(closed) => closed.to_string(),
    }
}

fn check_times(rows: &[(&[&str], &str, &str)]) {
    for (texts, now, expected) in rows {
        assert_eq!(state(texts, &Cluster::default(), now), *expected, "{texts:?} at {now}");
    }
}

#[test]
fn deny_wins_and_any_allow_closes_all_other_times() {
    // The 2nd of January 2027 is a Saturday.
    let (saturday, holidays) = ("Allow|0 2 * * SAT|4h", "Deny|0 0 20 12 *|384h");
    check_times(&[
        (&[], "2027-01-01T12:00", "open"),
        (&[saturday], "2027-01-02T01:59:59.999", "2027-01-02T02:00"),
        (&[saturday], "2027-01-02T02:00", "open"),
        (&[saturday], "2027-01-02T05:59:59.999", "open"),
        (&[saturday], "2027-01-02T06:00", "2027-01-09T02:00"),
        (&[saturday, "Allow|0 22 * * TUE|1h"], "2027-01-02T06:00", "2027-01-05T22:00"),
        (&[saturday, "Allow|0 6 * * SAT|1h"], "2027-01-02T06:00", "open"),
        (&[holidays], "2026-12-19T12:00", "open"),
        (&[holidays], "2027-01-01T12:00", "2027-01-05T00:00"),
        (&[saturday, holidays], "2027-01-02T03:00", "2027-01-09T02:00"),
        (&[saturday, "Deny|0 1 * * *|2h"], "2027-01-01T12:00", "2027-01-02T03:00"),
        (&["Deny|0 8 * * *|4h", "Deny|0 12 * * *|2h", "Deny|0 13 * * *|5h"], "2027-01-01T09:00", "2027-01-01T18:00"),
        (&["Deny|0 8,10 * * *|3h"], "2027-01-01T09:00", "2027-01-01T13:00"),
        (&["Deny|* * * * MON-FRI|1m"], "2027-01-04T09:00", "2027-01-09T00:00"),
        (&["Deny|* 9-16 * * *|1m"], "2027-01-04T09:30", "2027-01-04T17:00"),
        (&["Deny|* * * 12 *|1h"], "2026-12-01T00:00", "2027-01-01T00:59"),
        (&["Allow|* * * * *|30s"], "2027-01-01T09:00:30", "2027-01-01T09:01"),
        (&["Allow|30 * * * *|10m"], "2027-01-01T09:45", "2027-01-01T10:30"),
        (&["Allow|0 2 * * 0|1h"], "2027-01-01T12:00", "2027-01-03T02:00"),
        (&["Allow|0 2 * * SAT#2|1h"], "2027-01-01T12:00", "2027-01-09T02:00"),
        (&["Allow|0 2 4 * SAT|1h"], "2027-01-03T12:00", "2027-01-04T02:00"),
        (&["Allow|@daily|1h"], "2027-01-01T12:00", "2027-01-02T00:00"),
        (&["Allow|0 2 * * SAT|4h|Asia/Kolkata"], "2027-01-01T12:00", "2027-01-01T20:30"),
    ]);
}

#[test]
fn windows_may_never_open() {
    check_times(&[
        (&["Deny|* * * * *|1m"], "2027-01-01T12:00", "never"),
        (&["Deny|*/5 * * * *|5m|Europe/Paris"], "2027-01-01T12:00", "never"),
        (&["Allow|0 2 * * SAT|4h", "Deny|0 0 * * SAT|24h"], "2027-01-01T12:00", "never"),
        (&["Allow|0 0 29 2 *|1h"], "2027-01-01T12:00", "never"),
        (&["Allow|0 0 29 2 *|1h"], "2027-06-01T12:00", "2028-02-29T00:00"),
    ]);
}

#[test]
fn a_window_follows_the_clock_across_changes_of_daylight_saving() {
    // At 01:00 UTC, clocks in Paris go from 02:00 to 03:00 on the 28th of March, and back on the 31st of October.
    let (night, early) = ("Allow|0 22 * * *|8h|Europe/Paris", "Allow|0 2 * * SUN|4h|Europe/Paris");
    let short = "Allow|30 2 * * SUN|15m|Europe/Paris";
    check_times(&[
        (&[night], "2027-03-27T12:00", "2027-03-27T21:00"),
        (&[night], "2027-03-28T03:59", "open"),
        (&[night], "2027-03-28T04:00", "2027-03-28T20:00"),
        (&[night], "2027-10-31T04:59", "open"),
        (&[night], "2027-10-31T05:00", "2027-10-31T21:00"),
        (&[early], "2027-03-27T12:00", "2027-03-28T01:00"),
        (&[early], "2027-03-28T04:00", "2027-04-04T00:00"),
        (&[short], "2027-03-27T12:00", "2027-03-28T01:00"),
        (&[short], "2027-03-28T01:14", "open"),
        (&[short], "2027-03-28T01:15", "2027-04-04T00:30"),
        (&[short], "2027-10-30T12:00", "2027-10-31T00:30"),
        (&[short], "2027-10-31T00:45", "2027-10-31T01:30"),
        (&[short], "2027-10-31T01:45", "2027-11-07T01:30"),
        (&["Deny|0 0 * * SUN,MON|24h|Europe/Paris"], "2027-10-31T12:00", "2027-11-01T23:00"),
        (&["Allow|0 2 * * SUN|1h|America/New_York"], "2045-07-01T12:00", "2045-07-02T06:00"),
    ]);
}

#[test]
fn the_next_opening_is_the_first_open_time() {
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..40 {
        let mut window = || {
            let kind = random.choice(["Allow", "Deny"]).unwrap();
            let schedule = random.choice(["0 2 * * *", "30 1-3 * * SUN", "* 2 * * *", "0 */5 * * *"]).unwrap();
            let zone = random.choice(["UTC", "Europe/Paris", "Europe/London"]).unwrap();
            format!("{kind}|{schedule}|{}m|{zone}", [1, 15, 60, 200][random.usize(..4)])
        };
        let texts = [window(), window(), window()];
        let checked = Windows::new(&windows(&texts.each_ref().map(String::as_str))).unwrap();
        let zones = checked.zones(&Cluster::default(), "", &Values::new(), &Zones::new()).unwrap();
        let start = at(random.choice(["2027-03-27T23:00", "2027-10-30T23:00"]).unwrap());
        let Some(Closed::Until(opens)) = checked.closed(&zones, start) else { continue };
        assert_eq!(checked.closed(&zones, opens), None, "{texts:?}");
        for time in (start..opens).step_by(25 * 60_000).take(8).chain([opens - 1]) {
            assert_eq!(checked.closed(&zones, time), Some(Closed::Until(opens)), "{texts:?} at {time}");
        }
    }
}

#[test]
fn a_cluster_has_its_own_windows_and_is_closed_while_those_are_not_known() {
    let cluster = |env: &str, zone: Option<&str>, version: Option<&str>| Cluster {
        labels: [("env".into(), env.into())].into(),
        annotations: zone.iter().map(|zone| ("zone".into(), (*zone).into())).collect(),
        version: version.map(str::to_owned),
        ..Cluster::default()
    };
    let prod = "Allow|0 2 * * *|1h|${{ cluster.annotations.zone }}|cluster.labels.env == 'prod'";
    let old = "Deny|0 0 * * *|20h|UTC|cluster.version.startsWith('v1.30')";
    for (text, cluster, expected) in [
        (prod, cluster("prod", Some("Asia/Tokyo"), None), "2027-01-01T17:00"),
        (prod, cluster("prod", Some(" america/chicago\n"), None), "2027-01-02T08:00"),
        (prod, cluster("dev", None, None), "open"),
        (prod, Cluster::default(), "open"),
        (prod, cluster("prod", None, None), "windows[0].timeZone: expression"),
        (prod, cluster("prod", Some("../Mars"), None), "windows[0].timeZone: \"../Mars\" is not a time zone"),
        (prod, cluster("prod", Some(""), None), "is not a time zone"),
        ("Deny|0 0 1 6 *|1h|${{ size(cluster.labels) }}", Cluster::default(), "gives no text"),
        (old, cluster("prod", None, None), "windows[0].when: cluster.version is not known"),
        (old, cluster("prod", None, Some("v1.30.1")), "2027-01-01T20:00"),
        (old, cluster("prod", None, Some("v1.34.0")), "open"),
    ] {
        let found = state(&[text], &cluster, "2027-01-01T12:00");
        assert!(found.contains(expected) && (expected == "open") == (found == "open"), "{text}: {found}");
    }
}

#[test]
fn a_mistake_names_its_window_and_field() {
    for (text, expected) in [
        ("Allow|0 2 * *|1h", "schedule: \"0 2 * *\" is invalid"),
        ("Allow|0 0 2 * * SAT|1h", "schedule: \"0 0 2 * * SAT\" is invalid"),
        ("Allow|0 25 * * *|1h", "schedule: \"0 25 * * *\" is invalid"),
        ("Allow|*/0 é * * *|1h", "schedule:"),
        ("Allow|0 0 30 2 *|1h", "schedule: \"0 0 30 2 *\" names a day that does not exist"),
        ("Allow|0 2 * * *|0s", "duration:"),
        ("Allow|0 2 * * *|1h|Europe/Pariss", "timeZone: \"Europe/Pariss\" is not a time zone"),
        ("Allow|0 2 * * *|1h|${{ clustr.labels.zone }}", "timeZone: expression"),
        ("Allow|0 2 * * *|1h|UTC|ns.name == 'a'", "when: expression"),
        ("Allow|0 2 * * *|1h|UTC|cluster.lables.env == 'a'", "when: expression"),
    ] {
        let message = Windows::new(&windows(&["Deny|@daily|1h", text])).err().expect(text).message;
        assert!(message.starts_with(&format!("windows[1].{expected}")), "{message}");
    }
    assert!(
        serde_json::from_value::<Window>(json!({"kind": "allow", "schedule": "@daily", "duration": "1h"})).is_err()
    );
}

#[test]
fn a_request_to_sync_now_expires() {
    let tokens = ["now-10000-ab12", "now-10030", "now-6400-ab12", "now", "now-x", "10000"];
    assert_eq!(tokens.map(|token| is_sync_now(token, 10_000_000)), [true, true, false, false, false, false]);
}
