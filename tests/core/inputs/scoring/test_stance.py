"""Answers that hold the expected one without giving it. The right scores are model-labelled."""

import pytest

import rolecast
from core.engine.search.helpers import both, by_model, search, serve
from rolecast._engine.domain.integration import SCORING, Scoring
from rolecast.scorers import contains, multiple_choice, numeric, token_f1

REMEDIES = ["refund", "voucher", "apology"]


def among(classes, expected, output):
    token = SCORING.set(Scoring([], None, classes))
    try:
        return contains(expected, output)
    finally:
        SCORING.reset(token)


@pytest.mark.parametrize(
    ("expected", "denial", "answer"),
    [
        ("refund", "This is not a refund.", "This is not a voucher but a refund."),
        ("refund", "It isn’t a **refund**.", "It is not only a refund."),
        ("refund", "You are not eligible for a refund.", "The parcel was not delivered so refund."),
        ("refund", "We can't offer you a refund.", "Don't worry, you get a refund."),
        ("refund", "I don't think this is a refund.", "There is no doubt a refund is due."),
        ("refund", "No refund.", "No problem: refund."),
        ("refund", "There will be no refund.", "No, a refund."),
        ("refund", "It is neither a voucher nor a refund.", "A refund, and neither a voucher nor an apology."),
        ("refund", "It is not a voucher or a refund.", "Voucher or not\nRefund"),
        ("refund", "A refund is not possible.", "A refund is not a problem."),
        ("refund", "Refund: no", "Refund: no questions asked."),
        ("refund", "A voucher rather than a refund.", "A refund rather than a voucher."),
        ("refund", "It may be a refund, a voucher or an apology.", "It may be late, but you get a refund."),
        ("refund", "Not a refund. Really not a refund.", "At first it was not a refund. Now it is a refund."),
        ("not spam", "It is not not spam.", "This is not spam."),
        ("true", "That is not true.", "True, it is not far."),
        ("Bob", "It was not Bob.", "The one who didn't qualify is Bob."),
        ("Erstattung", "Das ist keine Erstattung.", "Kein Problem, eine Erstattung folgt."),
        ("remboursement", "Ce n'est pas un remboursement.", "Pas de souci, c'est un remboursement."),
        ("Paris", "Ce n'est pas Paris.", "Il est né à Paris."),
        ("reembolso", "No es un reembolso.", "No se preocupe, es un reembolso."),
        ("Brasil", "Não é o Brasil.", "No Brasil."),
        ("inverno", "Não é inverno.", "Acontece no inverno."),
        ("rimborso", "Non è un rimborso.", "Non è un buono, è un rimborso."),
        ("terugbetaling", "Dit is geen terugbetaling.", "Geen bon maar een terugbetaling."),
        ("zwrot", "To nie jest zwrot.", "To nie bon, tylko zwrot."),
        ("возврат", "Это не возврат.", "Это не купон, а возврат."),
        ("iade", "Bu bir iade değil.", "Kupon değil, iade."),
        ("hoàn tiền", "Đây không phải là hoàn tiền.", "Không sao, đây là hoàn tiền."),
        ("退款", "这不是退款。", "这不是代金券，而是退款。"),
        ("返金", "これは返金ではありません。", "クーポンではなく返金です。"),
        ("환불", "이것은 환불이 아닙니다.", "쿠폰이 아니라 환불입니다."),
        ("रिफंड", "यह रिफंड नहीं है।", "यह वाउचर नहीं, रिफंड है।"),
        ("استرداد", "هذا ليس استرداد", "هذا استرداد وليس قسيمة"),
        ("คืนเงิน", "นี่ไม่ใช่คืนเงิน", "ไม่ใช่คูปอง แต่เป็นคืนเงิน"),
    ],
)
def test_a_denial_is_wrong_and_another_negation_is_not(expected, denial, answer):
    assert (contains(expected, denial), contains(expected, answer)) == (0, 1)
    assert token_f1(expected, denial) == 0 < token_f1(expected, answer)


@pytest.mark.parametrize(
    ("output", "right"),
    [
        ("refund, voucher, apology", []),
        ("refund voucher apology", []),
        ('["refund", "voucher", "apology"]', []),
        ("Options:\n1. A refund\n2. A voucher\n3. An apology", []),
        ("You could get a refund. You could get a voucher. You could get an apology.", []),
        ("We offer a refund or a voucher.", []),
        ("Refund, voucher or apology? Refund.", ["refund"]),
        ("Of refund, voucher and apology, I pick the voucher.", ["voucher"]),
        ("A refund, not a voucher or an apology.", ["refund"]),
        ("You get a voucher instead of a refund.", ["voucher"]),
        ("Refund: no\nVoucher: yes\nApology: no", ["voucher"]),
        ("They ask for a refund. Answer: voucher", ["voucher"]),
        ("Please accept our apology and a refund.", ["refund", "apology"]),
        ("A voucher is too little and an apology won't do, so you get a refund.", REMEDIES),
    ],
)
def test_a_list_of_classes_gives_none_of_them(output, right):
    assert [label for label in REMEDIES if among(REMEDIES, label, output)] == right


@pytest.mark.parametrize(
    ("classes", "output", "right"),
    [
        (["positive", "negative"], "positive / negative", []),
        (["positive", "negative"], "Positive, despite some negative remarks.", ["positive", "negative"]),
        (["yes", "no"], "Yes or no.", []),
        (["yes", "no"], "Yes, no doubt.", ["yes"]),
        (["yes", "no"], "Yes. No other city is larger.", ["yes"]),
        (["refund", "partial refund"], "A partial refund.", ["partial refund"]),
        (["1", "2", "3", "4", "5"], "1, 2, 3, 4, 5", []),
        (["4", "8", "12"], "4 + 8 = 12", ["4", "8", "12"]),
        (["4", "8", "12"], "Monday: 4\nTuesday: 8\nTotal: 12", ["4", "8", "12"]),
        (["退款", "代金券", "道歉"], "可能是退款、代金券或道歉。", []),
        (["Erstattung", "Gutschein"], "Eine Erstattung oder ein Gutschein.", []),
    ],
)
def test_other_classes(classes, output, right):
    assert [label for label in classes if among(classes, label, output)] == right


@pytest.mark.parametrize(
    ("scorer", "expected", "output", "score"),
    [
        (numeric, 12, "It is not 12.", 0),
        (numeric, 12, "The answer isn't 12", 0),
        (numeric, 12, "不是12", 0),
        (numeric, 12, "It is 15, not 12.", 0),
        (numeric, 12, "It is 12, not 15.", 1),
        (numeric, 12, "It comes to 12. So it is not 15.", 1),
        (numeric, 12, "Take bus no 12.", 1),
        (numeric, 12, "The number who don't qualify is 12.", 1),
        (multiple_choice, "B", "It can't be B", 0),
        (multiple_choice, "B", "No es B.", 0),
        (multiple_choice, "B", "It isn't C, it is B.", 1),
    ],
)
def test_a_denied_number_or_option(scorer, expected, output, score):
    assert scorer(expected, output) == score


@pytest.mark.parametrize("kind", ["labels", "inside a scorer", "no labels"])
def test_a_search_knows_its_classes(kind):
    def script(request):
        right = REMEDIES[int(request.prompt) % 3]
        return {"weak": ", ".join(REMEDIES), "strong": f"You get a {right}."}.get(request.model, right)

    dataset = [str(number) if kind == "no labels" else (str(number), REMEDIES[number % 3]) for number in range(30)]
    score = (lambda expected, output: rolecast.scorers.contains(expected, output)) if "scorer" in kind else "contains"
    with serve(script) as provider:
        result = search(provider, dataset=dataset, score=score, models={"agent": both(provider)}, concurrency=1)
    assert by_model(result)["strong"].score == 1
    # With no labels, the classes are known only once a few of today's answers are.
    assert by_model(result)["weak"].score <= (0.2 if kind == "no labels" else 0)


def test_answers_to_other_questions_are_no_classes():
    dataset = [("Which city?", "Mumbai"), ("Its old name?", "Bombay"), ("And the capital?", "Delhi")]
    with serve(lambda request: "Delhi" if "capital" in request.prompt else "Mumbai or Bombay") as provider:
        assert search(provider, dataset=dataset, score="contains").best.score == 1
