"""Pin the names that the user documentation shows: imports, parameters, members, flags and stored keys.

The expected names are literals, and only documented paths are imported. Additions pass; a rename or a removal fails.
"""

import contextlib
import csv
import importlib
import inspect
import io
import json
import re
import subprocess
import sys

import numpy as np
import pytest

import dgd_mpi
import dgd_mpi.errors

# Names are separated by whitespace. In a parameter list, those after "*" may be keyword-only.
MODULE_MEMBERS = {
    "dgd_mpi": "fit fit_sites run load score Method Flag InputError DecentralisedRegressor DecentralisedClassifier",
    "dgd_mpi.errors": "InputError DivergenceError InterruptedRunError UnfamiliarInputWarning",
    "dgd_mpi.methods": "Converged",
    "dgd_mpi.train": "main",
    "dgd_mpi.data.synthetic": "Synthetic",
    "dgd_mpi.graphs.gossip": "gossip_matrix",
    "dgd_mpi.network.gossip.fixed": "Gossip",
    "dgd_mpi.network.simulator": "Simulator",
    "dgd_mpi.studies.draws": "Draw",
    "dgd_mpi.studies.terms": "error_terms",
    "dgd_mpi.theory.tuning": """theorem1 conditions big_data_threshold log_big_data_threshold log_big_data_terms
        mixing_time optimal_rate rate_exponent""",
    "dgd_mpi.theory.bounds": "theorem2",
    "dgd_mpi.theory.runtime": "iteration_speedup speedup multi_step_speedup",
}
ESTIMATOR_PARAMETERS = """agents * model topology features n_features kernel gamma method iterations ridge random_state
    settings"""
FUNCTION_PARAMETERS = {
    "dgd_mpi.fit": "inputs targets comm * sample_weight observer",
    "dgd_mpi.fit_sites": "inputs targets * sample_weight observer",
    "dgd_mpi.run": "comm * observer",
    "dgd_mpi.load": "path",
    "dgd_mpi.score": "model data targets comm * sample_weight",
    "dgd_mpi.Flag": "default help least most",
    "dgd_mpi.DecentralisedRegressor": ESTIMATOR_PARAMETERS,
    "dgd_mpi.DecentralisedClassifier": ESTIMATOR_PARAMETERS,
    "dgd_mpi.data.synthetic.Synthetic": "* source capacity",
    "dgd_mpi.graphs.gossip.gossip_matrix": "topology agents weights seed",
    "dgd_mpi.studies.terms.error_terms": "draw gossip step_size iterations",
    "dgd_mpi.theory.tuning.theorem1": "agents samples_per_agent gap source capacity kappa_squared",
    "dgd_mpi.theory.tuning.conditions": "agents samples_per_agent gap source capacity",
    "dgd_mpi.theory.tuning.big_data_threshold": "agents gap source capacity",
    "dgd_mpi.theory.tuning.log_big_data_threshold": "agents gap source capacity",
    "dgd_mpi.theory.tuning.log_big_data_terms": "agents gap source capacity",
    "dgd_mpi.theory.tuning.mixing_time": "iterations gap source",
    "dgd_mpi.theory.tuning.optimal_rate": "total_samples source capacity",
    "dgd_mpi.theory.tuning.rate_exponent": "source capacity",
    "dgd_mpi.theory.bounds.theorem2": "agents samples_per_agent gap source capacity step_size iterations",
    "dgd_mpi.theory.runtime.iteration_speedup": "agents samples_per_agent tau degree staleness",
    "dgd_mpi.theory.runtime.speedup": "agents samples_per_agent tau degree tuning staleness",
    "dgd_mpi.theory.runtime.multi_step_speedup": "agents samples_per_agent tau degree gap chebyshev",
}
# Keyed by the names of the `instances` fixture.
INSTANCE_MEMBERS = {
    "run": "model report history iterates",
    "model": "classes",
    "method": "name momentum",
    "network": "agents size gap lowest longest_step",
    "regressor": "model_ report_",
    "classifier": "model_ report_",
    "matrix": "sigma2 gap degree graph",
    "graph": "edges",
    "terms": "iteration squared_bias sample_variance network_error",
    "tuning": "iterations step_size single_machine_iterations single_machine_step_size factor branch",
    "condition": "statement holds",
    "bound": "single_machine population_covariance residual applies",
}
# The network of a user-defined method, like `risk.curvature`, takes its arguments by position.
METHOD_PARAMETERS = {
    "run.predict": "data site",
    "run.predict_interval": "data level site",
    "run.summary": "",
    "run.save": "folder iterates",
    "model.predict": "data site",
    "model.predict_proba": "data site",
    "model.predict_interval": "data level site",
    "method.init": "w risk network",
    "method.step": "state risk network step_size",
    "method.safe_step": "smoothness network",
    "method.output": "state risk network",
    "risk.gradient": "w",
    "risk.curvature": "",
    "risk.proximal": "w step_size",
    "network.mix": "",
    "network.damped_mix": "",
    "network.messages": "",
    "network.push": "",
    "network.push_pull": "",
    "network.settled": "",
    "network.random": "",
    "network.total": "",
    "network.count": "",
    "regressor.fit": "X y sample_weight",
    "regressor.predict": "X",
    "regressor.predict_interval": "X level",
    "regressor.score": "X y",
    "classifier.fit": "X y sample_weight",
    "classifier.predict": "X",
    "classifier.predict_proba": "X",
    "classifier.score": "X y",
    "matrix.dense": "",
    "draw.of": "* agents samples seed",
}
METHOD_DEFAULTS = {
    "gossips": True,
    "needs_fixed_matrix": False,
    "uses_links": False,
    "takes_directed": False,
    "needs_quadratic": False,
    "needs_gram": False,
    "totals_only": False,
    "takes_momentum": False,
    "takes_step": True,
}
EXCEPTION_BASES = {
    "dgd_mpi.InputError": ValueError,
    "dgd_mpi.errors.InputError": ValueError,
    "dgd_mpi.errors.DivergenceError": ArithmeticError,
    "dgd_mpi.errors.InterruptedRunError": Exception,
    "dgd_mpi.errors.UnfamiliarInputWarning": UserWarning,
    "dgd_mpi.methods.Converged": Exception,
}

TRAIN_FLAGS = """missing decimal date-order data target drop test weight-column categorical keep-value site-column deal
    plain hold-out time-column group-column validation samples-per-agent source capacity noise topology weights
    simulate model features n-features kernel gamma metric whitening precision loss tweedie-power huber-delta ridge
    batch-size gradient method step-size step-decay momentum iterations gossip directed staleness rounds local-steps
    link-failure sit-out compress top-fraction delay straggler no-calibration no-baseline calibration-seconds
    calibration-memory whole-job trace seed out resume save-iterates checkpoint-every wall-time stall-timeout quiet"""
TRAIN_KEYWORDS = TRAIN_FLAGS.replace("-", "_")
STUDY_FLAGS = "out repeats seed agents topology"
COMMAND_FLAGS = {
    "train": TRAIN_FLAGS,
    "predict": "out keep interval probabilities site allow-unfamiliar missing decimal date-order",
    "evaluate": "json level site site-column weight-column group-column keep-value topology missing decimal date-order",
    "plan": "agents samples-per-agent topology weights seed source capacity tau staleness from-run json",
    "report": "out",
    "doctor": "topology seed json",
    "study rates": f"{STUDY_FLAGS} samples-per-agent exponents noise n-features",
    "study regime": f"{STUDY_FLAGS} samples-per-agent source capacity n-features within",
    "study decomposition": f"{STUDY_FLAGS} samples-per-agent source capacity n-features",
    "study topology": f"{STUDY_FLAGS} ring-agents",
    "study protocols": f"{STUDY_FLAGS} samples-per-agent source capacity n-features within",
    "study methods": f"{STUDY_FLAGS} compare load {TRAIN_FLAGS}",
    "study speedup": f"""{STUDY_FLAGS} samples-per-agent total-samples delay n-features iterations calibration-seconds
        calibration-memory launcher from-runs""",
}
TRAIN_FLAG_VALUES = {
    "date-order": "dmy mdy",
    "deal": "random uneven sorted",
    "hold-out": "auto random time group",
    "topology": "ring path grid torus star complete hypercube exponential expander erdos-renyi geometric",
    "weights": "metropolis max-degree lazy best-constant fastest",
    "model": "auto kernel",
    "features": "landmarks fourier linear",
    "kernel": "gaussian laplace matern polynomial linear",
    "metric": "learned euclidean",
    "precision": "auto float64 float32",
    "loss": "auto squared huber logistic poisson tweedie",
    "gradient": "auto rows gram",
    "method": """auto dgd exact-diffusion appendix-a gradient-tracking extra admm push-sum push-pull cg accelerated
        local one-shot centralised""",
    "gossip": "fixed chebyshev pairwise exponential sequence",
    "compress": "none float32 int8 int4 top-k",
}
SCORE_KEYWORDS = "level site site_column weight_column group_column keep_value topology missing decimal date_order"

# Keyed by a path into the `outputs` fixture: the run, the file, then keys and list indices.
OUTPUT_KEYS = {
    "synthetic": "model.npz history.csv timing.csv report.json iterates.npy trace.json",
    "synthetic/report.json": """format version agents samples skipped_rows targets classes simulated oversubscribed
        graph settings notes hold_out held_out training_rmse disagreement excess_risk features method method_reason
        momentum step_size iterations messages bytes theory synthetic sites timing speedup""",
    "synthetic/report.json/graph": "topology weights sigma2 gap degree degree_per_step edges",
    "synthetic/report.json/settings": TRAIN_KEYWORDS,
    "synthetic/report.json/features": "kind count kernel gamma metric linear_trend whitening precision gradient",
    "synthetic/report.json/theory": "gap conditions",
    "synthetic/report.json/timing": """job_seconds loop_seconds projected_seconds projected_loop_seconds
        iteration_seconds loop_iterations sample_seconds exchange_seconds tau waiting_seconds straggler
        core_wait_seconds bytes messages round_trips world_collectives_in_training phases""",
    "synthetic/report.json/timing/phases/0": "seconds messages bytes round_trips projected_seconds work_seconds",
    "synthetic/report.json/speedup": "predicted measured projected explanation",
    "synthetic/history.csv": "stage iteration seconds messages bytes excess_risk least_excess_risk",
    "synthetic/timing.csv": "rank phase seconds messages bytes collectives tree_passes projected_seconds work_seconds",
    "diverged": "history.csv report.json",
    "diverged/report.json": "diverged agents method momentum stage step_size iterations settings format version",
    "interrupted/checkpoint.npz": "meta state.w gossip.parts gossip.averages gossip.row gossip.exchanges",
    "interrupted/checkpoint.npz/meta": "format stage iteration history identity",
    "kernel/report.json": """validation_rmse validation_r2 validation_rmse_by_target baselines held_out_scores
        test_scores test_rows test_rmse test_r2 worst_agent_test_rmse intervals columns effects""",
    "kernel/report.json/hold_out": "kind columns folds rows explanation",
    "kernel/report.json/baselines": "mean ridge",
    "kernel/report.json/intervals": "rows people highest_level",
    "kernel/report.json/columns/0": "name importance",
    "kernel/report.json/effects/0": "name at effects",
    "kernel/report.json/test_scores": """rows rmse mae r2 rmse_by_target level coverage width baseline against_actual
        over_time""",
    "kernel/report.json/test_scores/against_actual/0": "name rows at predicted actual rmse",
    "kernel/report.json/test_scores/over_time": "columns labels rows predicted actual rmse",
    "kernel/report.json/sites/0": """name host rows validation_rmse held_out_scores test_rmse test_scores training_rmse
        own_model_test_rmse alone_rmse""",
    "kernel/history.csv": """training_rmse least_training_rmse greatest_training_rmse disagreement validation_rmse
        farthest_agent_validation_rmse validation_loss""",
    "kernel/model.npz": "meta fit.coefficients fit.intercept",
    "kernel/model.npz/meta": "format family encoding outcome importances bands precision",
    "kernel/model.npz/meta/encoding": "weight_column subject",
    "kernel/model.npz/meta/outcome": "power never_negative means",
    "classes/report.json": "test_accuracy test_auc test_log_loss",
    "classes/report.json/test_scores": "log_loss accuracy auc classes confusion",
    "labels/report.json": "known_label_rmse",
    "blend/report.json/parts/0": "name share validation_rmse",
    "blend/report.json/parts/1": "name share validation_rmse depth grids",
    "blend/report.json/sites/0": "kernel_rmse alone_rmse",
    "blend/model.npz": """blend.level binning.columns binning.labels binning.order0 binning.directions binning.edges
        grids0.cuts grids0.values grids0.units band0.columns band0.starts band0.ends band0.slopes band0.cuts band0.sizes
        band0.rarities band0.tail band0.people""",
    "blend/model.npz/meta": "family kernel share grids",
    "blend/model.npz/meta/encoding": "site_column site",
    "blend/model.npz/meta/encoding/site": "name of_files",
    "score": "rows rmse mae r2 deviance level coverage width baseline sites",
    "plan": """topology graph sigma2 gap degree gossip_gap iterations step_size single_machine_iterations
        single_machine_step_size factor branch conditions same_iterations_threshold theorem_threshold
        big_data_threshold big_data iteration_speedup speedup multi_step_speedup chebyshev_speedup best_agents
        best_agents_speedup agents_searched_up_to ranking not_ranked""",
    "plan/conditions/0": "statement holds",
}
OUTPUT_VALUES = {
    "synthetic/report.json/format": 3,
    "kernel/report.json/hold_out/kind": "time",
    "kernel/model.npz/meta/family": "kernel",
    "kernel/model.npz/meta/format": 3,
    "interrupted/checkpoint.npz/meta/format": 3,
    "blend/model.npz/meta/family": "blend",
    "blend/report.json/parts/0/name": "kernel",
    "blend/report.json/parts/1/name": "grids",
    "blend/report.json/parts/2/name": "grids on the kernel",
}
# Keys that exist only after calibration on real ranks.
MPI_REPORT_KEYS = {
    "timing": "sample_seconds_quartiles exchange_seconds_quartiles",
    "speedup": """measured_quartiles projected_quartiles single_iteration_seconds network_iteration_seconds
        single_row_cost source share_of_shard_timed share_of_rows_timed extrapolated verdict explanation core_bound
        formula_iteration_seconds seconds_beyond_formula whole whole_job""",
    "speedup/seconds_beyond_formula": "gradient weighted_sum waiting",
    "speedup/whole": "t_single t_distributed source predicted measured projected",
    "speedup/whole_job/paper": "t_single t_distributed source predicted measured projected",
}

SYNTHETIC_SETTINGS = {"simulate": 3, "samples_per_agent": 20, "n_features": 4}
KERNEL_SETTINGS = {"simulate": 2, "n_features": 8, "gamma": 0.2}


def import_member(path):
    module_name, _, member_name = path.rpartition(".")
    return getattr(importlib.import_module(module_name), member_name)


def get_nested_value(value, path):
    for key in path.split("/"):
        value = value[int(key) if isinstance(value, list) else key]
    return value


def find_missing_names(expected_names, actual_names):
    return [name for name in expected_names.split() if name not in actual_names]


def assert_parameters(function, expected_parameters):
    positional_names, _, keyword_names = expected_parameters.partition("*")
    parameters = inspect.signature(function).parameters.values()
    actual_positional_names = [item.name for item in parameters if item.kind is item.POSITIONAL_OR_KEYWORD]
    actual_keyword_only_names = [item.name for item in parameters if item.kind is item.KEYWORD_ONLY]
    assert actual_positional_names[: len(positional_names.split())] == positional_names.split()
    assert find_missing_names(keyword_names, actual_positional_names + actual_keyword_only_names) == []


def capture_stdout(command_line):
    command, *flags = command_line.split()
    with contextlib.redirect_stdout(io.StringIO()) as stdout, contextlib.suppress(SystemExit):
        import_member(f"dgd_mpi.{command}.main")(flags)
    return stdout.getvalue()


def read_output_file(path):
    """Return the parsed JSON, the arrays of an archive, or the columns of a CSV file."""
    if path.suffix == ".json":
        return json.loads(path.read_text())
    if path.suffix == ".npz":
        with np.load(path) as archive:
            return dict(archive) | {"meta": json.loads(archive["meta"].tobytes())}
    if path.suffix == ".csv":
        header, *rows = csv.reader(path.read_text().splitlines())
        return dict(zip(header, zip(*rows, strict=True), strict=True))
    return None


def write_table(path, columns):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return str(path)


@pytest.fixture(scope="module")
def instances():
    """One instance of each documented class, obtained as the documentation obtains it."""
    from dgd_mpi.data.synthetic import Synthetic
    from dgd_mpi.graphs.gossip import gossip_matrix
    from dgd_mpi.network.gossip.fixed import Gossip
    from dgd_mpi.network.simulator import Simulator
    from dgd_mpi.studies.draws import Draw
    from dgd_mpi.studies.terms import error_terms
    from dgd_mpi.theory import bounds, tuning

    step_arguments = {}

    class RecordingMethod(dgd_mpi.Method):
        name = "public-api-recording"

        def step(self, state, risk, network, step_size):
            step_arguments.update(method=self, risk=risk, network=network)
            return {"w": network.mix(state["w"] - step_size * risk.gradient(state["w"]))}

    run = dgd_mpi.run(method=RecordingMethod.name, iterations=2, **SYNTHETIC_SETTINGS)
    inputs = np.random.default_rng(0).normal(size=(80, 2))
    parameters = {"agents": 2, "features": "linear", "iterations": 2}
    matrix = gossip_matrix("ring", agents=4, weights="metropolis", seed=0)
    draw = Draw.of(Synthetic(source=1, capacity=0.5), agents=4, samples=8, seed=0)
    return step_arguments | {
        "run": run,
        "model": run.model,
        "regressor": dgd_mpi.DecentralisedRegressor(**parameters).fit(inputs, inputs[:, 0]),
        "classifier": dgd_mpi.DecentralisedClassifier(**parameters).fit(inputs, inputs[:, 0] > 0),
        "matrix": matrix,
        "graph": matrix.graph,
        "draw": draw,
        "terms": next(iter(error_terms(draw, Gossip(Simulator(matrix)), step_size=0.2, iterations=1))),
        "tuning": tuning.theorem1(4, 100, 0.5, 1, 0.5),
        "condition": tuning.conditions(4, 100, 0.5, 1, 0.5)[0],
        "bound": bounds.theorem2(4, 100, 0.5, 1, 0.5, 0.1, 50),
    }


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    """The files of small runs, by run and file name, and the results of `score` and `plan --json`."""
    directory, rng, row_count = tmp_path_factory.mktemp("public_api"), np.random.default_rng(0), 600
    a, b, noise = rng.normal(size=(3, row_count))
    city, category_indices = rng.choice(["Oslo", "Rome"], row_count), rng.integers(0, 30, row_count)
    columns = {
        "a": a,
        "b": b,
        "city": city,
        "colour": rng.choice(["red", "green", "blue"], row_count),
        "date": np.datetime64("2020-01-01") + np.arange(row_count),
        "patient": [f"p{index}" for index in rng.permutation(row_count) // 2],
        "weight": rng.integers(1, 3, row_count),
        "x_id": [f"k{index}" for index in category_indices],
        "grouped_y": a + 3 * np.sin(category_indices) + 0.1 * noise,
        "label": np.where(a + noise > 0, "yes", "no"),
        "visits": rng.poisson(np.exp(a / 2)),
        "y": 3 * (a > 0) * (b > 0) + 2 * (city == "Rome") + 0.1 * noise,
    }

    def train_on_columns(name, column_names, **settings):
        path = write_table(directory / f"{name}.csv", {key: columns[key] for key in column_names.split()})
        dgd_mpi.run(data=path, test=path, out=directory / name, **settings)
        return path

    dgd_mpi.run(out=directory / "synthetic", save_iterates=True, trace=True, **SYNTHETIC_SETTINGS)
    with pytest.raises(dgd_mpi.errors.DivergenceError):
        dgd_mpi.run(out=directory / "diverged", step_size=50, iterations=50, **SYNTHETIC_SETTINGS)
    with pytest.raises(dgd_mpi.errors.InterruptedRunError):
        dgd_mpi.run(out=directory / "interrupted", staleness=1, wall_time=1e-9, **SYNTHETIC_SETTINGS)
    kernel_settings = KERNEL_SETTINGS | {"target": ["y", "b"], "weight_column": "weight", "time_column": "date"}
    train_on_columns("kernel", "a b date patient weight y", **kernel_settings)
    train_on_columns("classes", "a b label", target="label", iterations=5, **KERNEL_SETTINGS)
    train_on_columns("labels", "a b x_id grouped_y", target="grouped_y", simulate=2, n_features=32, kernel="matern")
    rows = {"a": np.tile(a, 2), "b": np.tile(b, 2)[::-1], "brand": [f"b{row % 101}" for row in range(2 * row_count)]}
    options = {"n_features": 32, "kernel": "matern", "hold_out": "random", "privacy": "none"}
    dgd_mpi.fit(rows, rows["a"] ** 2, out=directory / "brands", simulate=2, **options)
    train_on_columns("blend", "a b city colour y", target="y", site_column="city", validation=0.5, simulate=2)
    counts_path = train_on_columns("counts", "a city visits", target="visits", loss="poisson", **KERNEL_SETTINGS)
    return {
        "score": dgd_mpi.score(directory / "counts", counts_path, site_column="city"),
        "plan": json.loads(capture_stdout("plan --agents 2 --samples-per-agent 2 --json")),
    } | {
        run_directory.name: {path.name: read_output_file(path) for path in run_directory.iterdir()}
        for run_directory in directory.iterdir()
        if run_directory.is_dir()
    }


@pytest.fixture(scope="module")
def mpi_report(tmp_path_factory):
    """The report of a calibrated run on one MPI rank, which needs no launcher."""
    output_directory = tmp_path_factory.mktemp("public_api_mpi") / "run"
    flags = "--samples-per-agent 64 --n-features 4 --gradient rows --calibration-seconds 0.02 --whole-job --quiet"
    subprocess.run([sys.executable, "-m", "dgd_mpi.train", *flags.split(), "--out", output_directory], check=True)
    return read_output_file(output_directory / "report.json")


@pytest.mark.parametrize("module_name", MODULE_MEMBERS)
def test_module_exports_documented_names(module_name):
    module = importlib.import_module(module_name)
    assert [name for name in MODULE_MEMBERS[module_name].split() if not hasattr(module, name)] == []


@pytest.mark.parametrize("path", FUNCTION_PARAMETERS)
def test_function_has_documented_parameters(path):
    assert_parameters(import_member(path), FUNCTION_PARAMETERS[path])


@pytest.mark.parametrize("instance_name", INSTANCE_MEMBERS)
def test_instance_has_documented_attributes(instances, instance_name):
    instance = instances[instance_name]
    assert [name for name in INSTANCE_MEMBERS[instance_name].split() if not hasattr(instance, name)] == []


@pytest.mark.parametrize("path", METHOD_PARAMETERS)
def test_instance_method_has_documented_parameters(instances, path):
    instance_name, method_name = path.split(".")
    assert_parameters(getattr(instances[instance_name], method_name), METHOD_PARAMETERS[path])


@pytest.mark.parametrize("name", METHOD_DEFAULTS)
def test_method_attribute_has_documented_default(name):
    assert getattr(dgd_mpi.Method, name) is METHOD_DEFAULTS[name]


@pytest.mark.parametrize("path", EXCEPTION_BASES)
def test_exception_has_documented_base(path):
    assert issubclass(import_member(path), EXCEPTION_BASES[path])


def test_divergence_error_has_history_and_report():
    with pytest.raises(import_member("dgd_mpi.errors.DivergenceError")) as error_info:
        dgd_mpi.run(step_size=50, iterations=50, **SYNTHETIC_SETTINGS)
    assert error_info.value.history
    assert "diverged" in error_info.value.report


@pytest.mark.parametrize("command", COMMAND_FLAGS)
def test_command_help_lists_documented_flags(command):
    option_lines = re.findall(r"^  (-.*?)(?:  |$)", capture_stdout(f"{command} --help"), re.MULTILINE)
    assert find_missing_names(COMMAND_FLAGS[command], re.findall(r"--([\w-]+)", " ".join(option_lines))) == []


@pytest.mark.parametrize("flag", TRAIN_FLAG_VALUES)
def test_train_help_lists_documented_values(flag, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")  # argparse otherwise wraps lines at the hyphens of values
    flag_help = capture_stdout("train --help").split(f"\n  --{flag} ")[1].split("\n  --")[0]
    assert find_missing_names(TRAIN_FLAG_VALUES[flag], re.findall(r"[\w-]+", flag_help)) == []


@pytest.mark.parametrize("command", ["train", "predict", "evaluate", "plan", "study", "report", "doctor"])
def test_console_script_dispatches_command(command, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["dgd-mpi", command, "--help"])
    with pytest.raises(SystemExit) as exit_info:
        import_member("dgd_mpi.__main__.main")()
    assert exit_info.value.code == 0
    assert command in capsys.readouterr().out


def test_run_accepts_train_flags_as_keywords(instances):
    settings = instances["run"].report["settings"]
    keywords = {name: settings[name] for name in TRAIN_KEYWORDS.split()}
    np.testing.assert_array_equal(dgd_mpi.run(**keywords).iterates, instances["run"].iterates)


@pytest.mark.parametrize("keyword", SCORE_KEYWORDS.split())
def test_score_accepts_evaluate_flag_as_keyword(instances, keyword):
    inputs = np.random.default_rng(0).normal(size=(20, 2))
    assert dgd_mpi.score(instances["regressor"], inputs, inputs[:, 0], **{keyword: None})["rows"] == 20


def test_observer_receives_record_iterates_and_model_factory():
    calls = []
    dgd_mpi.run(observer=lambda *arguments: calls.append(arguments), iterations=1, **SYNTHETIC_SETTINGS)
    record, iterates, create_model = calls[-1]
    assert record["stage"] == "training"
    assert create_model(iterates[0]).predict(np.zeros((1, 4))).shape == (1,)


@pytest.mark.parametrize("path", OUTPUT_KEYS)
def test_output_has_documented_keys(outputs, path):
    assert find_missing_names(OUTPUT_KEYS[path], get_nested_value(outputs, path)) == []


@pytest.mark.parametrize("path", OUTPUT_VALUES)
def test_output_has_documented_value(outputs, path):
    assert get_nested_value(outputs, path) == OUTPUT_VALUES[path]


@pytest.mark.parametrize("path", MPI_REPORT_KEYS)
def test_mpi_report_has_documented_keys(mpi_report, path):
    assert find_missing_names(MPI_REPORT_KEYS[path], get_nested_value(mpi_report, path)) == []


@pytest.mark.parametrize(
    ("path", "expected_values"),
    [
        ("blend/history.csv/stage", {"stopping", "fold 2", "training", "grids search", "grids"}),
        ("blend/timing.csv/phase", {"reading", "search", "features", "grids", "assessment", "other"}),
        ("synthetic/timing.csv/phase", {"gradient", "exchange", "weighted sum", "check-ins"}),
    ],
)
def test_csv_column_has_documented_values(outputs, path, expected_values):
    assert expected_values <= set(get_nested_value(outputs, path))


def test_model_archive_has_documented_groups(outputs):
    array_names = [name for run_name in ("kernel", "brands", "blend") for name in outputs[run_name]["model.npz"]]
    groups = {name.partition(".")[0] for name in array_names}
    assert find_missing_names("map fit effects view fallback blend binning grids0 band0", groups) == []
