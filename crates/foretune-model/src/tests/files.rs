use super::*;

#[test]
fn the_same_data_and_seed_give_the_same_file_and_it_predicts_the_same() {
    let data = records([1.0, 4.0], 30);
    let model = fit(&data).unwrap().model;
    let bytes = model.to_bytes().unwrap();
    assert!(bytes == fit(&data).unwrap().model.to_bytes().unwrap());
    assert_eq!(evaluate(&Model::from_bytes(&bytes).unwrap(), &data, None), evaluate(&model, &data, None));

    for place in (0..64).chain((64..bytes.len()).step_by(9973)) {
        let mut flipped = bytes.clone();
        flipped[place] ^= 1;
        assert!(Model::from_bytes(&flipped).is_err() && Model::from_bytes(&bytes[..place]).is_err(), "byte {place}");
    }
}

/// A file of an earlier format, with two columns for `tile` and no hidden layer.
fn earlier_file(version: u8, sources: serde_json::Value, weights: &[f32], biases: &[f32]) -> Model {
    let mut header = serde_json::json!({
        "provenance": {"version": "0.1.0", "trials": 10, "kernels": [], "devices": [], "kernel_ids": [], "input_ids": []},
        "encoder": {"width": 2, "views": {"config": {"tile": [
            {"position": 0, "transform": "log2", "mean": 1.0, "scale": 2.0},
            {"position": 1, "transform": {"rank": [1, 2]}, "mean": 0.0, "scale": 1.0},
        ]}}},
        "hidden": [],
        "members": 1,
    });
    let heads = biases.len();
    header.as_object_mut().unwrap().extend((version > 1).then(|| ("sources".to_owned(), sources)));
    let tensors = serde_json::json!({
        "0.heads.weight": {"dtype": "F32", "shape": [2, heads], "data_offsets": [0, 8 * heads]},
        "0.heads.bias": {"dtype": "F32", "shape": [heads], "data_offsets": [8 * heads, 12 * heads]},
    })
    .to_string();
    let numbers = weights.iter().chain(biases).flat_map(|own| own.to_le_bytes()).collect();
    let payload =
        [format!("{header}\n").into_bytes(), (tensors.len() as u64).to_le_bytes().into(), tensors.into(), numbers]
            .concat();
    let version = [version, 0, 0, 0];
    let hash = blake3::hash(&[if version[0] > 1 { &version[..] } else { &[] }, &payload].concat());
    Model::from_bytes(&[b"FORETUNE", &version[..], hash.as_bytes(), &payload].concat()).unwrap()
}

#[test]
fn files_of_formats_1_and_2_open_and_predict_what_their_weights_say() {
    let source = serde_json::json!([{"kernel": "made-up", "kernel_id": "k", "device_id": "d", "task_id": null}]);
    let first = earlier_file(1, source.clone(), &[4.0, 0.0, 0.0, 0.0, 0.0, 0.0], &[0.5, 0.0, 0.0]);
    let second = earlier_file(2, source, &[3.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.0], &[0.25, 0.0, 0.0, 0.25]);
    for model in [first, second] {
        let (space, task) = (space(), task("new", "d"));
        let tile_of_8 = space.projected(&[0, 3, 0]).unwrap();
        let mean = online(&task, &space, Some(&model), Aim::Predict).score(&[tile_of_8])[0].mean;
        assert!((mean - (4.0 * (3.0 - 1.0) / 2.0 + 0.5)).abs() < 1e-5, "{mean}");
        let tuned = fine_tune(&model, &records([1.0], 30));
        assert_eq!(tuned.provenance().trials, 40);
    }
}
