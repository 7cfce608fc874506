use weir_core::{Canary, CanaryMark, Loss};

use super::*;
use crate::Accounting;

/// Builds a sample. Each pair is one partition's stored offset and end offset.
fn sample(partitions: &[(u64, u64)], stored: u64) -> Result<Sample, String> {
    let position = |(partition, &(committed, end)): (u32, &(u64, u64))| Position {
        id: PartitionId { topic: Topic::events(), partition },
        committed,
        end,
        gaps: 0,
        start: 0,
        canary: None,
    };
    let positions = Vec::from_iter((0..).zip(partitions).map(position));
    let offsets = positions.iter().map(|it| (it.id.partition, it.committed)).collect();
    let tally = Tally { covered: [(Topic::events(), offsets)].into(), stored, ..Tally::default() };
    Ok(Sample { tally: Ok(tally), positions })
}

fn judging() -> impl FnMut(u64, Result<Sample, String>) -> Status {
    judging_with(None)
}

fn judging_with(canary_seconds: Option<u64>) -> impl FnMut(u64, Result<Sample, String>) -> Status {
    let mut judge = Judge::new(Thresholds {
        canary_interval: canary_seconds.map(Duration::from_secs),
        stall_after: Duration::from_secs(30),
        lag_after: Duration::from_secs(100),
        window: Duration::from_secs(60),
        batch_waits: [Duration::ZERO; _],
        retry_after: [Duration::from_secs(3_600); _],
        quarantine_spike: 100,
    });
    judge.retentions.insert(Topic::events(), Duration::from_secs(1_000));
    let start = Instant::now();
    move |second, sample| {
        judge.judge(sample, vec![], start + Duration::from_secs(second), wall(second))
    }
}

fn wall(second: u64) -> Timestamp {
    Timestamp(second as i64 * 1_000_000)
}

fn verdict(status: &Status) -> Verdict {
    status.topics[0].partitions[0].verdict
}

/// Samples a partition that has only canaries, one per 5 s. Canary number `echoed` reads back.
fn idle(sent: u64, committed: u64, echoed: u64) -> Sample {
    let Sample { mut positions, tally } = sample(&[(committed, sent)], 0).unwrap();
    let id = positions[0].id.clone();
    positions[0].canary =
        Some(CanaryMark { offset: sent - 1, sent_at: wall(5 * sent), number: sent, lost: 0 });
    let echoes = [(id.clone(), Canary::of(&id, wall(5 * echoed)))].into();
    Sample {
        positions,
        tally: tally.map(|it| Tally { canaries: [(id, committed)].into(), echoes, ..it }),
    }
}

#[test]
fn canaries_keep_an_idle_partition_ok_and_fresh_and_are_in_no_account() {
    let mut at = judging_with(Some(5));
    for sent in 1..100 {
        for status in
            [(0, sent - 1), (1, sent)].map(|(late, it)| at(5 * sent + late, Ok(idle(sent, it, it))))
        {
            assert_eq!((status.health, status.accounting), (Health::Ok, Accounting::default()));
            assert!(status.topics[0].partitions[0].freshness_seconds <= Some(5));
            assert_eq!(status.topics[0].skew, None);
        }
    }
}

#[test]
fn each_way_in_which_canaries_fail_is_named() {
    let changed = |number| {
        let mut sample = idle(number, number, number);
        sample
            .tally
            .as_mut()
            .unwrap()
            .echoes
            .values_mut()
            .for_each(|it| it.properties = "{}".into());
        sample
    };
    let cases: [(&dyn Fn(u64) -> Sample, _, _); 4] = [
        (&|_| idle(2, 1, 1), Verdict::Stalled, "have not reached the store"),
        (&|number| idle(number, number, 1), Verdict::Stalled, "not given them back"),
        (&changed, Verdict::Stalled, "back changed"),
        (&|_| idle(1, 1, 1), Verdict::Unknown, "No canary could be sent"),
    ];
    for (sample, expected, words) in cases {
        let mut at = judging_with(Some(5));
        at(5, Ok(idle(1, 1, 1)));
        let statuses = Vec::from_iter((2..=8).map(|number| at(5 * number, Ok(sample(number)))));
        assert_eq!([verdict(&statuses[5]), verdict(&statuses[6])], [Verdict::Ok, expected]);
        assert!(statuses[6].problems[0].message.contains(words), "{:?}", statuses[6]);
        assert_eq!(verdict(&at(45, Ok(idle(9, 9, 9)))), Verdict::Ok);
    }
}

#[test]
fn a_partition_that_falls_behind_lags_and_then_nears_its_retention() {
    let mut at = judging();
    let statuses = Vec::from_iter((0..1_200).map(|it| at(it, sample(&[(it, 2 * it)], it))));
    let first =
        |alert| statuses.iter().position(|it| it.problems.iter().any(|it| it.alert == alert));
    assert!((198..=206).contains(&first(Alert::Lagging).unwrap()));
    assert!((1_000..=1_030).contains(&first(Alert::AgingOut).unwrap()));
    assert_eq!(first(Alert::Stalled), None);
    assert!((400..=420).contains(&statuses[1_199].problems[1].seconds_left.unwrap()));
}

#[test]
fn a_commit_that_goes_back_reads_rewound_for_one_window() {
    let mut at = judging();
    let verdicts = [(0, 9), (1, 4), (60, 9), (61, 9)]
        .map(|(second, it)| verdict(&at(second, sample(&[(it, 9)], it))));
    assert_eq!(verdicts, [Verdict::Ok, Verdict::Rewound, Verdict::Rewound, Verdict::Ok]);
}

#[test]
fn what_the_audit_misses_is_unexplained_once_whether_or_not_the_store_still_counts_it() {
    for stored in [10, 7] {
        let mut sample = sample(&[(10, 10)], stored).unwrap();
        let (place, tally) = (sample.positions[0].id.clone(), sample.tally.as_mut().unwrap());
        tally.missing.push(Loss { place, offsets: 2..5, cause: crate::accounts::NO_ROW.into() });
        tally.may_count_missing = true;
        let Accounting { stored, unexplained, .. } = judging()(0, Ok(sample)).accounting;
        assert_eq!((stored, unexplained), (7, 3));
    }
}

#[test]
fn one_stuck_partition_is_a_stall_however_well_the_others_move() {
    let mut at = judging();
    assert_eq!(at(0, sample(&[(0, 5), (0, 5)], 0)).health, Health::Ok);
    assert_eq!(at(29, sample(&[(0, 5), (50, 60)], 50)).health, Health::Ok);
    assert_eq!(at(30, sample(&[(0, 5), (60, 70)], 60)).health, Health::Stalled);
    assert_eq!(at(31, sample(&[(1, 5), (70, 70)], 71)).health, Health::Ok);
}

#[test]
fn events_that_land_behind_a_slow_one_are_progress() {
    let mut at = judging();
    let healths = [(0, 0), (29, 1), (58, 1), (59, 1)].map(|(second, landed)| {
        let mut sample = sample(&[(0, 5)], landed).unwrap();
        sample.tally.as_mut().unwrap().ahead.insert(sample.positions[0].id.clone(), landed);
        at(second, Ok(sample)).health
    });
    assert_eq!(healths, [Health::Ok, Health::Ok, Health::Ok, Health::Stalled]);
}

/// Builds a sample in which one event was accepted, and has a `retried` receipt.
fn deferred(in_retry_topic: u64) -> Result<Sample, String> {
    let Sample { mut positions, tally } = sample(&[(1, 1)], 0)?;
    let id = PartitionId { topic: Topic::of(Purpose::Retry(5), Some("shop")), partition: 0 };
    positions.push(Position {
        id,
        committed: 0,
        end: in_retry_topic,
        gaps: 0,
        start: 0,
        canary: None,
    });
    Ok(Sample { positions, tally: tally.map(|tally| Tally { retried: 1, ..tally }) })
}

#[test]
fn an_event_in_a_retry_topic_counts_once_and_is_missed_if_it_is_not_there() {
    for (in_retry_topic, expected) in [(1, [1, 1, 0]), (0, [1, 0, 1]), (2, [2, 2, 0])] {
        let Accounting { accepted, pending, unexplained, .. } =
            judging()(0, deferred(in_retry_topic)).accounting;
        assert_eq!([accepted, pending, unexplained], expected);
    }
}

#[test]
fn a_retry_topic_stalls_only_after_its_wait() {
    let mut at = judging();
    let healths = [0, 3_629, 3_630].map(|second| at(second, deferred(1)).health);
    assert_eq!(healths, [Health::Ok, Health::Ok, Health::Stalled]);
}

#[test]
fn a_quiet_hour_is_no_stall() {
    let mut at = judging();
    at(0, sample(&[(5, 5)], 5));
    assert_eq!(at(3_600, sample(&[(5, 6)], 5)).health, Health::Ok);
}

#[test]
fn a_store_that_is_past_rows_it_does_not_have_leaves_them_unexplained() {
    for (stored, unexplained, message) in
        [(7_000, 1_000, "the store: 1,000"), (8_002, -2, "has accepted: 2")]
    {
        let status = judging()(0, sample(&[(8_000, 9_000)], stored));
        assert_eq!((status.health, status.accounting.unexplained), (Health::Degraded, unexplained));
        assert!(status.problems[0].message.contains(message), "{status:?}");
    }
}

#[test]
fn a_store_that_does_not_answer_is_unknown_and_then_a_stall() {
    let away = |end| sample(&[(5, end)], 0).map(|it| Sample { tally: Err("away".into()), ..it });
    assert_eq!(judging()(0, away(9)).accounting.pending, 4);
    let mut at = judging();
    at(0, sample(&[(5, 5)], 5));
    let Status { health, accounting, .. } = at(1, away(9));
    assert_eq!((health, accounting.pending, accounting.unexplained), (Health::Unknown, 4, 0));
    assert_eq!(at(31, away(9)).health, Health::Stalled);
}

#[test]
fn a_check_that_cannot_run_is_never_ok() {
    let mut at = judging();
    assert_eq!(at(0, Err("away".into())).health, Health::Unknown);
    assert_eq!(at(1, sample(&[(5, 5)], 5)).health, Health::Ok);
    let status = at(2, Err("away".into()));
    assert_eq!((status.health, status.accounting.stored), (Health::Unknown, 5));
}

#[test]
fn a_quiet_partition_behind_anothers_backlog_waits_its_turn_and_stalls_only_when_that_is_over() {
    let mut at = judging();
    let verdicts =
        Vec::from_iter((0..=90).map(|it| verdict(&at(it, sample(&[(0, 1), (it, 90)], it)))));
    assert_eq!(verdicts.iter().position(|it| *it == Verdict::Stalled), Some(90));
}

#[test]
fn a_canary_without_a_mark_is_no_event_even_after_the_store_has_lost_earlier_ones() {
    let Sample { mut positions, tally } = idle(101, 101, 101);
    let (mut tally, id) = (tally.unwrap(), positions[0].id.clone());
    positions[0].canary = positions[0].canary.map(|it| CanaryMark { number: 100, lost: 60, ..it });
    for (stored, lost) in [(41, 60), (101, 0)] {
        tally.canaries.insert(id.clone(), stored);
        assert_eq!(reconcile(&positions, &tally).0, Accounting::default());
        let next =
            crate::progress::due_canary(&positions[0], &tally, Duration::ZERO, wall(0)).unwrap();
        assert_eq!((next.number, next.lost), (102, lost));
    }
}

#[test]
fn a_commit_is_overdue_only_once_the_store_has_all_that_its_poll_can_have_held() {
    let mut at = judging();
    let verdicts = Vec::from_iter((1..=100).map(|second| {
        let mut sample = sample(&[(second, second.max(50))], second).unwrap();
        sample.positions[0].committed = 0;
        verdict(&at(second, Ok(sample)))
    }));
    assert_eq!(verdicts.iter().position(|it| *it == Verdict::Stalled), Some(79));
}
