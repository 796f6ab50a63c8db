"""The summary's entry on what a run released, and to whom."""

from dgd_mpi.schema.privacy import PrivacySummary
from dgd_mpi.utils.formatting import format_quantity


def _list_purposes(privacy: PrivacySummary, content: str, recipients: str) -> list[str]:
    return [
        entry.purpose.lower().replace("_", " ")
        for entry in privacy.purposes
        if any((release.content, release.recipients) == (content, recipients) for release in entry.releases)
    ]


def format_privacy(privacy: PrivacySummary) -> str:
    """Return the guarantee of `privacy`, and who received the values of single sites."""
    if privacy.level == "none":
        return "none: nothing was masked or withheld, and the model may contain rows"
    unit = repr(privacy.unit_column) if privacy.unit_column else privacy.unit
    if budget := privacy.budget:
        guarantee = f"epsilon {budget.epsilon:.3g}, delta {budget.delta:.3g} for each {unit}"
        if budget.max_colluder_count:
            guarantee += f", also against any {format_quantity(budget.max_colluder_count, 'rank')}"
        else:
            guarantee += ", but against no rank, since each read every row"
    else:
        guarantee = f"{privacy.level}, not differentially private; a subject is one {unit}"
    if not privacy.purposes:
        return f"{guarantee}. Nothing was sent"
    clauses = [
        f"{', '.join(names)} to {recipient_name}"
        for recipients, recipient_name in (("neighbours", "neighbours"), ("root", "rank 0"), ("all", "all ranks"))
        if (names := _list_purposes(privacy, "site", recipients))
    ]
    return f"{guarantee}. Sites sent masked sums" + (f", and their own {'; '.join(clauses)}" if clauses else "")
