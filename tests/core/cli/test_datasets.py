from pathlib import Path

import openpyxl


def test_a_workbook_is_found_and_its_reading_is_shown(project, provider, cli):
    Path("evals.csv").unlink()
    book = openpyxl.Workbook()
    for row in (["id", "verb", "number", "answer"], [1, "Double", 21, 42]):
        book.active.append(row)
    book.save("evals.xlsx")
    Path("~$evals.xlsx").touch()
    ran = cli("run --dataset evals.xlsx#Sheet --input '{verb} {number}' --json")
    assert "evals.xlsx#Sheet: 1 datapoint; input 'verb', 'number'; expected 'answer'; left out 'id'." in ran.err
    assert ran.data["best"]["score"] == 1 and "Double 21" in {entry.request.prompt for entry in provider.ledger}
    assert cli("init --force --json").data["settings"]["dataset"] == "evals.xlsx"
