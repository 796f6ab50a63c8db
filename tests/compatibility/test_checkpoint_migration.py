"""Format 2 checkpoints resume with the method that they began with."""

from dgd_mpi.training.checkpoint_migration import migrate_format_2


def create_metadata(*records):
    """Return the metadata of one agent with the history `records`, each a (stage, disagreement) pair."""
    history = [
        {"stage": stage, "disagreement": spread, "least_training_rmse": 1.0, "greatest_training_rmse": 1.0 + spread}
        for stage, spread in records
    ]
    return {"stage": records[-1][0], "history": history, "own": [list(range(len(records)))]}


def test_migration_infers_method_from_first_record():
    assert migrate_format_2(create_metadata(("stopping", 0.0)))["uses_sums"] is True
    assert migrate_format_2(create_metadata(("stopping", 0.1)))["uses_sums"] is False


def test_migration_replaces_stopping_stage_by_totals_stage():
    metadata = migrate_format_2(create_metadata(("stopping", 0.1), ("totals", 0.0)))
    assert metadata == create_metadata(("stopping", 0.0)) | {"own": [[1]], "uses_sums": True}
