import typer

from ckptdoctor.cli import exits
from ckptdoctor.cli.flags import Run, judging
from ckptdoctor.model.errors import UsageError
from ckptdoctor.report.terminal import Terminal


@judging
def command(run: Run) -> None:
    """Show what an environment reads. The output of --json serves as a --target elsewhere."""
    from ckptdoctor.diagnosis.judge import Judge
    from ckptdoctor.operations.describing import describe
    from ckptdoctor.report import as_json

    descriptions = [describe(target) for target in Judge(run.options).targets]
    if run.as_json:
        if descriptions[1:]:
            raise UsageError("env --json describes one environment")
        only = descriptions[0]
        findings = [as_json.finding_fields(finding, finding.advice) for finding in only.findings]
        as_json.emit(label=only.label, target=only.spec, reads=dict(only.reads), findings=findings)
    else:
        out = Terminal()
        for description in descriptions:
            out.line((description.label, "bold"))
            out.rows(description.reads)
            for finding in description.findings:
                out.finding(finding, description.label, None, finding.advice)
    found = (finding for description in descriptions for finding in description.findings)
    raise typer.Exit(exits.code_for(found, run.ignored))
