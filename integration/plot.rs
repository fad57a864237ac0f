//! The benchmark's plot. The benchmark has no test harness, so its module is tested from here.

#[path = "bench/plot.rs"]
mod subject;

use subject::{Point, write};

fn drawn(points: &[Point]) -> String {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("plot.svg");
    write(&path, points).unwrap();
    std::fs::read_to_string(path).unwrap()
}

#[test]
fn has_labelled_axes_and_a_mark_for_each_figure() {
    let point = |targets, floor, seconds, mebibytes| Point { targets, floor, seconds, mebibytes };
    let points = [point(100, 1.0, 3.0, 70.0), point(300, 3.0, 10.0, 110.0), point(1000, 11.0, 38.0, 220.0)];
    for count in 1..=points.len() {
        let svg = drawn(&points[..count]);
        assert_eq!(svg.matches("<circle").count(), 3 * count);
        for text in ["Targets", "Seconds", "MiB", "All ready", "Floor", "Peak memory with children"] {
            assert!(svg.lines().any(|line| line == text), "no {text:?} in {svg}");
        }
    }
    assert!(drawn(&points).lines().any(|line| line == "1000"));
}
