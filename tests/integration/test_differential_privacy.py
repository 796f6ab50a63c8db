"""Runs under --epsilon, from the schema to the report, and an empirical audit of their guarantee."""

import json
import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import dgd_mpi
from dgd_mpi import evaluate as evaluate_command
from dgd_mpi import report as report_command
from dgd_mpi.config.settings import Settings
from dgd_mpi.errors import InputError, InterruptedRunError
from dgd_mpi.evaluation import noisy_scores
from dgd_mpi.io.output_directory import LEDGER_FILE
from dgd_mpi.models.private.config import PrivateConfig
from dgd_mpi.pipeline import private_job
from dgd_mpi.pipeline.problem import InputArrays
from dgd_mpi.pipeline.startup import create_network
from dgd_mpi.privacy import budget, noise
from dgd_mpi.training.hooks import Hooks

from support.processes import run_train


def declare_field(name, field_type, **constraints):
    return {"name": name, "type": field_type, "constraints": constraints}


INPUT_FIELDS = [
    declare_field("dose", "number", minimum=0, maximum=1),
    declare_field("age", "integer", minimum=0, maximum=100),
    declare_field("ward", "string", enum=["north", "south", "east", "unused"]),
    declare_field("day", "date", minimum="2020-01-01", maximum="2024-01-01"),
]
SCHEMA = {"fields": [*INPUT_FIELDS, declare_field("y", "number", minimum=-5, maximum=10)], "missingValues": ["-99"]}
NOISE_STD = 0.3


def make_table(row_count, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "dose": rng.random(row_count).round(4),
            "age": rng.choice([-99, 20, 40, 60, 80], row_count),
            "ward": rng.choice(["north", "south", "east"], row_count),
            "day": (np.datetime64("2020-01-01") + rng.integers(0, 1400, row_count)).astype(str),
        }
    )
    signal = 3 * table.dose + 2 * (table.ward == "south") + (table.age == -99)
    return table.assign(y=(signal + rng.normal(0, NOISE_STD, row_count)).round(4))


def fit_table(table, **options):
    return dgd_mpi.fit(table.drop(columns="y"), table.y, **{"simulate": 3, "epsilon": 1, "schema": SCHEMA} | options)


def compute_rmse(model, table):
    return np.sqrt(np.mean(np.square(model.predict(table) - table.y)))


@pytest.fixture
def use_few_trees(monkeypatch):
    monkeypatch.setattr(private_job, "PrivateConfig", lambda: PrivateConfig(tree_count_range=(25, 25)))


@pytest.fixture
def seed_noise(monkeypatch):
    """Return a function that makes the noise reproducible, and returns the list of the sizes of its draws."""

    def install_generator(seed=0, factor=1.0):
        rng, draw_sizes = np.random.default_rng(seed), []

        def sample_noise(scale, size):
            draw_sizes.append(size)
            return np.rint(rng.normal(0, factor * scale, size)).astype(np.int64)

        monkeypatch.setattr(noise, "sample_discrete_gaussian", sample_noise)
        return draw_sizes

    return install_generator


def test_private_run_predicts_scores_and_reports(tmp_path, capsys, seed_noise):
    seed_noise()
    table, new_table, directory = make_table(6000), make_table(3000, seed=1), tmp_path / "run"
    table.to_csv(tmp_path / "train.csv", index=False)
    new_table.to_csv(tmp_path / "test.csv", index=False)
    paths = {"data": tmp_path / "train.csv", "test": tmp_path / "test.csv", "out": directory}
    run = dgd_mpi.run(simulate=4, target="y", epsilon=2, schema=SCHEMA, **paths)
    report, model = run.report, dgd_mpi.load(directory)

    rmse = compute_rmse(model, new_table)
    assert rmse < 1.3 * NOISE_STD
    assert [report["validation_rmse"], report["test_rmse"]] == pytest.approx([rmse, rmse], rel=0.15)
    lower, upper = model.predict_interval(new_table)
    assert np.mean((lower <= new_table.y) & (new_table.y <= upper)) == pytest.approx(0.9, abs=0.05)

    assert report["privacy"]["budget"] == {"epsilon": pytest.approx(1.999, abs=0.001), "delta": 1e-6, "colluders": 0}
    assert {entry["purpose"] for entry in report["privacy"]["purposes"]} <= {
        "HOSTS",
        "HEADERS",
        "NOISY_SUMS",
        "PROGRESS",
    }
    assert 0 < abs(sum(report["samples"]) - len(table)) < 400
    assert "epsilon 2, delta 1e-06 for each row, but against no rank" in run.summary()
    assert not (directory / LEDGER_FILE).exists()

    assert evaluate_command.main([str(directory), str(paths["test"]), "--json"]) == 0
    output = capsys.readouterr()
    assert json.loads(output.out)["rmse"] == pytest.approx(rmse)
    assert "outside the model's privacy budget" in output.err
    assert report_command.main([str(directory), "--out", str(tmp_path / "page.html")]) == 0
    assert "differentially private" in (tmp_path / "page.html").read_text()


@pytest.mark.usefixtures("use_few_trees")
def test_private_run_treats_invalid_cells_as_clipped_or_missing(seed_noise):
    clean, dirty = make_table(300).astype(object), make_table(300).astype(object)
    cases = [
        ("dose", np.inf, 1), ("dose", "12 mg", None), ("age", -1e300, 0), ("ward", "Jane Doe", None),
        ("ward", 7, None), ("day", "9999-12-31", "2024-01-01"), ("day", "01/02/2021", None), ("day", 5, None),
        ("y", 1e200, 10), ("y", "pending", None),
    ]  # fmt: skip
    for row_index, (name, invalid_cell, expected_cell) in enumerate(cases):
        dirty.loc[row_index, name], clean.loc[row_index, name] = invalid_cell, expected_cell
    archives = []
    for table in clean, dirty:
        seed_noise()
        archives.append(fit_table(table, epsilon=100).model.to_archive())
    np.testing.assert_equal(*archives)


@pytest.mark.parametrize("source_format", ["csv", "jsonl", "frame"])
@pytest.mark.parametrize("group_column", [None, "patient"])
def test_private_loading_with_added_row_changes_no_other_row(tmp_path, source_format, group_column):
    fields = [declare_field("grade", "string", enum=["1", "True", "NA", "NULL"]), SCHEMA["fields"][-1]]
    path = tmp_path / f"rows.{source_format}"
    options = {"group_column": group_column} if group_column else {"drop": "patient"}
    options |= {} if source_format == "frame" else {"data": path, "target": "y"}
    settings = Settings.from_keywords(simulate=1, epsilon=1, schema={"fields": fields}, **options)
    network = create_network(settings, None, is_synthetic=False)

    def load_rows(cells):
        table = pd.DataFrame({"grade": cells, "patient": cells}, dtype=object).assign(y=range(len(cells), 0, -1))
        path.write_text(
            table.to_csv(index=False) if source_format == "csv" else table.to_json(orient="records", lines=True)
        )
        arrays = InputArrays([table.drop(columns="y")], [table.y]) if source_format == "frame" else None
        return private_job._load_data(settings, network, arrays).rows[0]

    for cells in ["NA", "NULL", "--", None], ["NA", "NULL", 1, 2.5]:
        expected_rows = load_rows(cells)
        assert expected_rows.inputs[0, :2].tolist() == [2, 3]
        for added_cell in "refused", True, 10**18 + 1:
            rows = load_rows([added_cell, *cells])
            np.testing.assert_array_equal(rows.inputs[:, 1:], expected_rows.inputs)
            np.testing.assert_array_equal(rows.unit_hashes[1:], expected_rows.unit_hashes)


@pytest.mark.usefixtures("use_few_trees")
def test_private_run_without_usable_rows_raises_no_error(tmp_path, seed_noise):
    seed_noise()
    make_table(0).to_csv(tmp_path / "0.csv", index=False)
    make_table(3).assign(y=np.nan).to_csv(tmp_path / "1.csv", index=False)
    (tmp_path / "2.csv").write_text("dose,age,ward,day,y\nmg,years,name,date,kg\n1,2,east,,\n1,2,east,,\nTotal,4,,,\n")
    run = dgd_mpi.run(simulate=3, data=tmp_path / "{rank}.csv", target="y", epsilon=1, schema=SCHEMA)
    assert np.isfinite(run.predict(make_table(5))).all()
    assert "too few validation rows" in run.summary()
    assert run.report["privacy"]["budget"]["colluders"] == 1


@pytest.mark.usefixtures("use_few_trees")
def test_private_run_with_loose_bounds_finds_the_scale(seed_noise):
    seed_noise()
    table, fields = (
        make_table(3000),
        [declare_field(name, "number", minimum=-500, maximum=500) for name in ("dose", "y")],
    )
    model = fit_table(table[["dose"]].assign(y=3 * table.dose), schema={"fields": fields}, epsilon=2).model
    assert compute_rmse(model, table.assign(y=3 * table.dose)) < 0.3
    assert model.target_statistics.means == [pytest.approx(1.5, abs=0.3)]


@pytest.mark.usefixtures("use_few_trees")
def test_private_run_counts_each_group_once(seed_noise):
    seed_noise()
    table = make_table(1000).assign(patient=np.minimum(np.arange(1000), 500))
    table.loc[500:, "y"] = 10
    run = fit_table(table, group_column="patient", epsilon=1000)
    assert sum(run.report["samples"]) == pytest.approx(501, abs=3)
    assert (run.report["privacy"]["unit"], run.model.encoding.input_names) == ("group", ["dose", "age", "ward", "day"])
    assert compute_rmse(run.model, table[:500]) < 0.7


@pytest.mark.usefixtures("use_few_trees")
@pytest.mark.parametrize("classes", [["a", "b"], ["a", "b", "c", "never seen"]])
def test_private_classifier_has_declared_classes(seed_noise, classes):
    seed_noise()
    table = make_table(2000)
    labels = np.array(classes)[np.digitize(table.y, [2, 4][: len(classes) - 1])]
    schema = SCHEMA | {"fields": [*INPUT_FIELDS, declare_field("label", "string", enum=classes)]}
    classifier = dgd_mpi.DecentralisedClassifier(epsilon=10, schema=schema).fit(table.drop(columns="y"), labels)
    assert classifier.classes_.tolist() == classes
    accuracy = classifier.score(table.drop(columns="y"), labels)
    assert accuracy > 0.8
    assert classifier.report_["held_out_scores"]["accuracy"] == pytest.approx(accuracy, abs=0.07)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_private_scores_cap_mae_at_rmse(monkeypatch, seed_noise, loss):
    seed_noise()
    monkeypatch.setattr(
        private_job, "PrivateConfig", lambda: PrivateConfig(tree_count_range=(2, 2), clip_update_count=1)
    )
    monkeypatch.setattr(noisy_scores, "_release_means", lambda *_: (30.0, np.array([0.9, 0.25, 0.25, 0.25])))
    table = make_table(300)[["dose"]].assign(y=np.arange(300) % 2)
    schema = {"fields": [INPUT_FIELDS[0], declare_field("y", "integer", minimum=0, maximum=1)]}
    scores = fit_table(table, schema=schema, loss=loss, epsilon=1000, simulate=1).report["held_out_scores"]
    assert (scores["mae"], scores["rmse"]) == (0.5, 0.5)


@pytest.mark.parametrize("row_count", [0, 1, 3])
def test_private_estimator_accepts_non_finite_values_and_few_rows(monkeypatch, seed_noise, row_count):
    seed_noise()
    monkeypatch.setattr(
        private_job, "PrivateConfig", lambda: PrivateConfig(tree_count_range=(2, 2), clip_update_count=1)
    )
    regressor = dgd_mpi.DecentralisedRegressor(1, epsilon=1, schema={"fields": [INPUT_FIELDS[0], SCHEMA["fields"][-1]]})
    regressor.fit(np.array([[np.inf], [0], [1]])[:row_count], [np.inf, np.nan, "pending"][:row_count])
    assert np.isfinite(regressor.predict([[0.5]])).all()


@pytest.mark.usefixtures("use_few_trees")
def test_private_run_resumed_draws_each_release_once(tmp_path, seed_noise):
    table = make_table(500)
    expected_draws = seed_noise()
    expected_model = fit_table(table).model
    draws = seed_noise()
    for _ in range(2):
        with pytest.raises(InterruptedRunError, match="of 25 trees"):
            fit_table(table, out=tmp_path, resume=True, wall_time=1e-9)
    with pytest.raises(InputError, match="unfinished run"):
        fit_table(table, out=tmp_path)
    with pytest.raises(InputError, match="'epsilon' has changed"):
        fit_table(table, out=tmp_path, resume=True, epsilon=2)
    with pytest.raises(InputError, match="that run had --epsilon"):
        fit_table(table, out=tmp_path, resume=True, epsilon=None)
    model = fit_table(table, out=tmp_path, resume=True).model
    assert draws == expected_draws
    np.testing.assert_equal(model.to_archive(), expected_model.to_archive())


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"schema": None}, "--epsilon needs --schema"),
        ({"epsilon": None, "delta": 0.01}, "--delta needs --epsilon"),
        ({"privacy": "none"}, "cannot be combined with --privacy"),
        ({"method": "cg"}, "cannot be combined with --method"),
        ({"loss": "poisson"}, "not --loss poisson"),
        ({"loss": "logistic"}, "'y' needs an \"enum\""),
        ({"sample_weight": [1, 2]}, "cannot be combined with sample_weight"),
        ({"schema": {"fields": SCHEMA["fields"][1:]}}, "needs the domain of the column 'dose'"),
    ],
)
def test_private_run_with_invalid_settings_raises(options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        fit_table(make_table(2), **options)


def test_private_run_with_site_column_raises():
    with pytest.raises(InputError, match="--epsilon cannot be combined with --site-column"):
        dgd_mpi.run(simulate=3, data="rows.csv", target="y", epsilon=1, schema=SCHEMA, site_column="ward")


@pytest.mark.slow
def test_private_run_under_mpi_matches_simulator_replay(tmp_path):
    """MPI ranks finish a simulated run. From their ledger, the simulator then builds the same model."""
    for rank in range(3):
        make_table(1000, seed=rank).to_csv(tmp_path / f"{rank}.csv", index=False)
    (tmp_path / "schema.json").write_text(json.dumps(SCHEMA))
    options = {"data": tmp_path / "{rank}.csv", "target": "y", "epsilon": 1, "schema": tmp_path / "schema.json"}
    with pytest.raises(InterruptedRunError):
        dgd_mpi.run(simulate=3, out=tmp_path / "run", wall_time=1e-9, **options)
    (tmp_path / "ledger").hardlink_to(tmp_path / "run" / LEDGER_FILE)  # outlives the run
    flags = [text for name, value in options.items() for text in (f"--{name}", value)]
    run_train(tmp_path / "run", "--resume", *flags, ranks=3)
    model = dgd_mpi.load(tmp_path / "run")
    assert compute_rmse(model, make_table(1000, seed=9)) < 0.8  # the mean has 1.4

    # The ranks' noise, which the simulator sees as the recorded sums less its own, has the stated variance.
    (tmp_path / "replay").mkdir()
    (tmp_path / "ledger").rename(tmp_path / "replay" / LEDGER_FILE)
    with pytest.MonkeyPatch.context() as monkeypatch:
        releases = record_releases(monkeypatch)
        replayed_model = dgd_mpi.run(simulate=3, out=tmp_path / "replay", resume=True, **options).model
    np.testing.assert_equal(replayed_model.to_archive(), model.to_archive())
    errors = np.concatenate([noisy_sums - exact_sums for noisy_sums, exact_sums in releases])
    assert errors.std() == pytest.approx(1, abs=5 / math.sqrt(2 * len(errors)))


def record_releases(monkeypatch):
    """Return a list that receives the noisy and the exact sums of each release, in units of the stated noise."""
    releases, release_sums = [], budget.BudgetGuard.release_sums

    def record_release(guard, name, share, partition, local_contributions, cell_counts):
        result = release_sums(guard, name, share, partition, local_contributions, cell_counts)
        exact_sums = sum(budget.sum_contributions(contributions, cell_counts) for contributions in local_contributions)
        exact_sums = exact_sums * math.sqrt(len(cell_counts)) / budget.UNIT_NORM
        releases.append((np.concatenate(result.sums).ravel() / result.noise_std, exact_sums / result.noise_std))
        return result

    monkeypatch.setattr(budget.BudgetGuard, "release_sums", record_release)
    return releases


class TranscriptRecorder(list):
    """A ledger in memory."""

    def begin_release(self, name):
        self.name = name

    def complete_release(self, sums):
        self.append(budget.LedgerEntry(self.name, sums))


def compute_epsilon_lower_bound(absent_scores, present_scores, delta):
    """Return the 95% Clopper-Pearson bound of the test that says "present" if the log-likelihood ratio is positive."""
    false_positive_rate, false_negative_rate = (
        stats.binomtest(int(errors.sum()), len(errors)).proportion_ci(0.95).high
        for errors in (absent_scores > 0, present_scores <= 0)
    )
    return math.log(max(1 - delta - false_negative_rate, 1e-9) / false_positive_rate)


@pytest.mark.slow
@pytest.mark.parametrize(("noise_factor", "is_violated"), [(1, False), (0.03, True)])
def test_audit_with_planted_group_exceeds_epsilon_only_with_cut_noise(monkeypatch, noise_factor, is_violated):
    """The attacker sees every release and knows all other rows, and uses the most powerful test of membership."""
    trial_count = 20
    config = PrivateConfig(tree_count_range=(2, 2), clip_update_count=1)
    schema = {"fields": [INPUT_FIELDS[0], SCHEMA["fields"][-1]]}
    settings = Settings.from_keywords(simulate=1, epsilon=1, schema=schema, group_column="patient", validation=0)
    network = create_network(settings, None, is_synthetic=False)
    others = make_table(20)[["dose", "y"]].assign(patient=range(20))
    planted = pd.DataFrame({"dose": 1e9, "y": 1e9, "patient": [99] * 50})
    datasets = [
        private_job._load_data(settings, network, InputArrays([table.drop(columns="y")], [table.y]))
        for table in (others, pd.concat([others, planted]))
    ]
    planted_data = replace(datasets[1], rows=[datasets[1].rows[0].filter_rows(np.arange(70) >= 20)])
    sample_noise = noise.sample_discrete_gaussian
    monkeypatch.setattr(noise, "sample_discrete_gaussian", lambda scale, size: sample_noise(noise_factor * scale, size))
    monkeypatch.setattr(budget.BudgetGuard, "compute_spent_epsilon", lambda guard: 1.0)  # slow, and not used here
    releases = record_releases(monkeypatch)

    def run_training(data, recorded_entries=()):
        guard, transcript = budget.BudgetGuard(1, 1e-6, network.aggregator, network), TranscriptRecorder([None])
        guard.attach_ledger(transcript, recorded_entries)
        releases.clear()
        private_job.train_with_budget(data, guard, settings, network, Hooks(), config)
        return transcript[1:], *map(np.concatenate, zip(*releases, strict=True))

    def attack_training(data):
        """Return the log-likelihood ratio, from the sums that each hypothesis implies given the releases."""
        transcript, noisy_sums, _ = run_training(data)
        absent_sums, planted_sums = (run_training(rows, transcript)[2] for rows in (datasets[0], planted_data))
        assert planted_sums @ planted_sums / 2 <= noise.convert_epsilon_to_rho(1, 1e-6)
        return (noisy_sums - absent_sums - planted_sums / 2) @ planted_sums

    absent_scores, present_scores = (np.array([attack_training(data) for _ in range(trial_count)]) for data in datasets)
    lower_bound = compute_epsilon_lower_bound(absent_scores, present_scores, 1e-6)
    assert (lower_bound > 1) == is_violated


def test_schema_without_epsilon_replaces_type_inference():
    table = make_table(200).assign(code=lambda rows: rows.age.abs(), y=lambda rows: (rows.y > 2).astype(int))
    table["level"] = pd.Categorical(np.arange(200) % 4)
    fields = [{"name": "code", "type": "string"}, {"name": "level", "type": "number"}, {"name": "y", "type": "boolean"}]
    options = {"epsilon": None, "features": "linear", "iterations": 2, "simulate": 1}
    model = fit_table(table[["code", "level", "age", "y"]], schema=SCHEMA | {"fields": fields}, **options).model
    assert [spec.kind for spec in model.encoding.inputs] == ["category", "number", "number"]
    assert (model.classes, model.encoding.missing_markers) == (["0", "1"], ["-99"])
    with pytest.raises(InputError, match=r"row 1, column 'ward': '\w+' is not a number"):
        fit_table(table[["dose", "ward", "y"]], schema={"fields": [{"name": "ward", "type": "integer"}]}, **options)
