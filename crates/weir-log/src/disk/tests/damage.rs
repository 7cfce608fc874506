use super::*;

/// Writes three frames, each with one record per partition. Returns the file size after each.
fn three_frames(rig: &Rig) -> (Writer, Vec<u64>) {
    let mut writer = rig.open();
    let sizes = Vec::from_iter([0..3, 3..6, 6..9].map(|numbers| {
        append(&mut writer, numbers).unwrap();
        writer.chain.state.lock().segments[0].size
    }));
    (writer, sizes)
}

fn flip(rig: &Rig, position: u64) {
    let file = rig.fs.open(&rig.files(".log")[0]).unwrap();
    file.write_at(position, &[!file.read_vec(position, 1).unwrap()[0]]).unwrap();
}

fn ranges(losses: &[Loss]) -> Vec<(u32, u64, u64)> {
    let range = |loss: &Loss| (loss.place.partition, loss.offsets.start, loss.offsets.end);
    losses.iter().map(range).collect()
}

#[test]
fn a_torn_tail_of_any_length_is_trimmed_and_nothing_is_reported_lost() {
    let (_, sizes) = three_frames(&Rig::new(0, u64::MAX));
    for size in sizes[1]..sizes[2] {
        let rig = Rig::new(0, u64::MAX);
        three_frames(&rig);
        let file = rig.fs.open(&rig.files(".log")[0]).unwrap();
        file.truncate(size).unwrap();
        let mut writer = rig.open();
        assert_eq!(file.size().unwrap(), sizes[1]);
        append(&mut writer, [9]).unwrap();
        assert_eq!(read_all(&writer), (vec![0, 1, 2, 3, 4, 5, 9], vec![]));
    }
}

#[test]
fn any_flipped_byte_in_the_middle_costs_one_frame_which_is_named_and_set_aside() {
    let (_, sizes) = three_frames(&Rig::new(0, u64::MAX));
    for position in sizes[0]..sizes[1] {
        let rig = Rig::new(0, u64::MAX);
        three_frames(&rig);
        flip(&rig, position);
        let (numbers, losses) = read_all(&rig.open());
        assert_eq!(numbers, [0, 1, 2, 6, 7, 8]);
        assert_eq!(ranges(&losses), [(0, 1, 2), (1, 1, 2), (2, 1, 2)]);
        let copy = rig.fs.open(&rig.files(".damaged")[0]).unwrap();
        assert_eq!(copy.size().unwrap(), sizes[1] - sizes[0]);
    }
}

#[test]
fn damage_to_the_opening_frame_costs_nothing() {
    let rig = Rig::new(0, u64::MAX);
    three_frames(&rig);
    flip(&rig, 9);
    assert_eq!(read_all(&rig.open()), ((0..9).collect(), vec![]));
}

#[test]
fn a_damaged_last_frame_that_is_known_to_have_been_whole_is_a_loss_and_keeps_its_offsets() {
    let rig = Rig::new(0, u64::MAX);
    let (writer, sizes) = three_frames(&rig);
    writer.chain.commit(&Offsets::new()).unwrap();
    flip(&rig, sizes[2] - 1);
    let mut writer = rig.open();
    append(&mut writer, [9]).unwrap();
    let (numbers, losses) = read_all(&writer);
    assert_eq!(numbers, [0, 1, 2, 3, 4, 5, 9]);
    assert_eq!(ranges(&losses), [(0, 2, 3), (1, 2, 3), (2, 2, 3)]);
}

#[test]
fn a_commit_below_the_start_resumes_at_the_start_and_reports_the_range() {
    let rig = Rig::new(0, u64::MAX);
    three_frames(&rig);
    append(&mut rig.open(), [9]).unwrap();
    rig.fs.remove(&rig.files(".log")[0]).unwrap();
    let (numbers, losses) = read_all(&rig.open_from(Some([(0, 1), (1, 3)].into())).unwrap());
    assert_eq!((numbers, ranges(&losses)), (vec![9], vec![(0, 1, 3), (2, 0, 3)]));
}

#[test]
fn a_log_that_was_deleted_goes_on_behind_what_the_store_holds() {
    let mut writer = Rig::new(0, u64::MAX).open_from(Some([(0, 50)].into())).unwrap();
    append(&mut writer, [0]).unwrap();
    assert_eq!(writer.chain.state.lock().ends, [51, 0, 0]);
    assert_eq!(read_all(&writer), (vec![0], vec![]));
}

#[test]
fn a_log_of_another_shape_is_refused_and_left_alone() {
    let mut rig = Rig::new(0, u64::MAX);
    three_frames(&rig);
    let size = rig.fs.used_bytes();
    rig.options.partitions = 4;
    assert_eq!(rig.open_from(None).err().unwrap().kind(), io::ErrorKind::Unsupported);
    assert_eq!(rig.fs.used_bytes(), size);
}
