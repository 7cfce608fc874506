use std::fs;
use std::process::Stdio;
use std::time::Duration;

use super::*;
use crate::durability::set_disk_full;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    /// The second time within 150 ms of its start.
    KillTwice,
    Stop,
    Freeze,
    FullDisk,
    KillOnFullDisk,
    BlockedStore,
    KillWithBlockedStore,
}

use Fault::*;

const FAULTS: [Fault; 10] = [
    Kill,
    Kill,
    Kill,
    KillTwice,
    Stop,
    Freeze,
    FullDisk,
    KillOnFullDisk,
    BlockedStore,
    KillWithBlockedStore,
];

#[test]
fn every_acknowledged_event_is_read_once_through_kills_and_failing_disks() {
    let mut weir = Weir::new().with("BATCH_EVENTS_MAX_WAIT", "200ms").started();
    let load = start_load(&weir);
    run(&FAULTS, FAULTS.len(), |fault| {
        wait_for_requests(&load, fastrand::u64(1..60));
        inflict(fault, &mut weir, &load);
        check_a_read(&weir, &load).into()
    });
    finish_and_check(load, &weir);
    let order =
        |kind| weir.metric(&format!(r#"weir_pipeline_order_{kind}_total{{topic="events"}}"#));
    assert!(order("checks") > 0.0 && order("violations") == 0.0);
    assert_eq!(weir.metric(r#"weir_accounting_events{term="unexplained"}"#), 0.0);
}

fn inflict(fault: Fault, weir: &mut Weir, load: &Load) {
    match fault {
        Kill => kill(weir),
        Stop => weir.stop_gently(),
        KillTwice => {
            kill(weir);
            let mut serve = weir.serve();
            let mut starting =
                Helper(serve.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
            std::thread::sleep(Duration::from_millis(fastrand::u64(..150)));
            assert!(starting.0.try_wait().unwrap().is_none(), "it has ended by itself");
            drop(starting);
        }
        Freeze => return freeze_until_senders_time_out(weir, load),
        FullDisk | KillOnFullDisk => {
            let before = load.attempts().deferred;
            set_disk_full(weir, true);
            until("senders get 503", || (load.attempts().deferred > before).then_some(()));
            if fault == FullDisk {
                return set_disk_full(weir, false);
            }
            kill(weir);
        }
        BlockedStore | KillWithBlockedStore => {
            let series = r#"weir_pipeline_write_failures_total{topic="events"}"#;
            let failures = |weir: &Weir| weir.try_metric(series).unwrap_or(0.0);
            // The store writes each manifest under this name first.
            let (before, draft) = (failures(weir), weir.data("store/manifest.new"));
            until("the name is free", || fs::create_dir(&draft).ok());
            until("the store fails", || (failures(weir) > before).then_some(()));
            wait_for_requests(load, 10);
            if fault == BlockedStore {
                return fs::remove_dir(draft).unwrap();
            }
            kill(weir);
            fs::remove_dir(draft).unwrap();
        }
    }
    wait_until_senders_find_no_server(load);
    weir.launch();
    load.redirect(&[&weir.url]);
}
