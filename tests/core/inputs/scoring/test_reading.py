"""Answers as models word them, in several languages. The right scores are model-labelled."""

import json
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rolecast import scorers
from rolecast._inputs.scoring.phrases import choice_in
from rolecast._inputs.scoring.quantities import quantity_in
from rolecast.scorers import contains, exact, json_fields, multiple_choice, numeric, token_f1

CASES = Path(__file__).with_name("answers.jsonl").read_text(encoding="utf-8").splitlines()


@pytest.mark.parametrize("case", [json.loads(line) for line in CASES])
def test_reported_cases(case):
    assert getattr(scorers, case["scorer"])(case["expected"], case["output"]) == case["score"]


@pytest.mark.parametrize(
    "form",
    [
        "<think>{}</think>{}",
        "{}\n</think>\n\n{}",
        "<Thinking>\n{}\n</Thinking>\n<answer>{}</answer>",
        "<reasoning>{0}</reasoning><think>{0}</think>{1}",
        "[THINK]{}[/THINK]{}",
        "◁think▷{}◁/think▷{}",
        "<seed:think>{}</seed:think>{}",
        "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>{}<|return|>",
        "{1}\n<think>On second thought, {0}",
    ],
)
@pytest.mark.parametrize(
    ("scorer", "right", "wrong"),
    [
        (exact, "Lima", "Cusco"),
        (contains, "Lima", "Cusco"),
        (token_f1, "Lima", "Cusco"),
        (numeric, "12", "15"),
        (multiple_choice, "B", "D"),
        (json_fields, '{"a": 1}', '{"a": 2}'),
    ],
)
def test_reasoning_is_not_the_answer(form, scorer, right, wrong):
    assert scorer(right, form.format(f"The answer is {wrong}", right)) == 1
    assert scorer(right, form.format(f"The answer is {right}", wrong)) == 0
    assert scorer(right, f"<think>The answer is {right}") == 0


NUMBERS = {
    # Markers.
    "Final answer: 64\n\nThat covers all 16 glasses and 2 prices.": 64,
    "#### 64 dollars\nSee step 2.": 64,
    "#### Step 1\nAdd 3 and 4.\n#### 2. Double it\nWe get 14.": 14,
    "### Answer\n**64**\n\nChecked in 2 ways.": 64,
    "<answer>64</answer> Confidence: 90%": 64,
    '{"answer": "64", "confidence": 0.9}': 64,
    "The answer to the second question is about 64 km, or 40 miles.": 64,
    "The answer is 60. Wait, I missed one. The answer is 64, not 60.": 64,
    "The answer is not 60. It comes to 64.": 64,
    "Answer: First, 8 * 5 = 40.\nThen 40 + 24 = 64.": 64,
    "Answer: He pays $64 for the 16 glasses.": 64,
    "The answer is 64 (40 + 24 = 64).": 64,
    "Die Antwort lautet 64. Das sind 16 Gläser.": 64,
    "La réponse finale est 64. J'ai vérifié 2 fois.": 64,
    "Respuesta: 64\nLo comprobé 2 veces.": 64,
    "A resposta é 64. Verifiquei 2 vezes.": 64,
    "Ответ: 64 рубля. Проверено 2 раза.": 64,
    "答案是64元。我检查了2遍。": 64,
    "答：他买16个杯子，付了**64**元。": 64,
    "答えは６４です。２回確認しました。": 64,
    "정답은 64입니다. 2번 확인했습니다.": 64,
    "उत्तर: ६४\n२ बार जाँचा।": 64,
    "الإجابة هي ٦٤. تحققت 2 مرات.": 64,
    "คำตอบคือ 64 บาท\nตรวจ 2 ครั้ง": 64,
    "Đáp án là 64. Đã kiểm tra 2 lần.": 64,
    "Ergebnis: 64\nIn 2 Schritten.": 64,
    "Result: 40\nNext, 40 + 24 = 64.": 64,
    "Answer:\n- Glasses: 16\n- Total: $64": 64,
    # No marker.
    "64\n\nHe buys 16 glasses at $4.": 64,
    "64 dollars. He buys 16 glasses.": 64,
    "1. Count them\n2. We get 64": 64,
    "He pays **$64**, which buys 16 glasses.": 64,
    "He runs 540 meters in 7 days.": 540,
    "Sie verdient 460 Euro in 45 Stunden.": 460,
    "48 / 6 = 8\n\nTracy obtuvo 8 trozos de 6 pulgadas.": 8,
    "He needs 98 points to reach an average of 93.": 98,
    "She has 9 left (of 16).": 9,
    "It is 64. Let me know if you want 2 more examples!": 64,
    # Formats.
    "Il reste 70 000 euros.": 70_000,
    "Il reste 1\u202f234,5 litres.": "1234.5",
    "Das kostet 1.234,56 Euro.": "1234.56",
    "Das sind 2,5 Liter.": "2.5",
    "Antwort: 70,000": 70_000,
    "El total es de 1.250 pesos.": 1250,
    "The mass is 1.250 kg.": "1.25",
    "Erst 0,5 kg, dann sind es 1,125 kg.": "1.125",
    "Harganya Rp70.000.": 70_000,
    "It is CHF 1'250.": 1250,
    "It costs ₹12,34,567.": 1_234_567,
    "利润是7万5000元。": 75_000,
    "约1.2亿人": 120_000_000,
    "이익은 7만 원입니다.": 70_000,
    "先有18，再有20": 20,
    "About 1.5 million people.": 1_500_000,
    "Es sind 2,5 Millionen.": 2_500_000,
    "It is 3 × 10^8 m/s.": 300_000_000,
    "It is 2.5 × 10⁻³.": "0.0025",
    "It takes 1½ cups.": "1.5",
    r"\boxed{-1\frac{1}{4}}": "-1.25",
    r"\boxed{\dfrac34}": "0.75",
    r"\boxed{\$1,\!250}": 1250,
    r"\boxed{12 \text{ cm}^2}": 12,
    r"\boxed{x = 45^\circ}": 45,
    "So\n\\[\n6 \\times 7 = 42\n\\]": 42,
    "The area is 12 m².": 12,
    "温度是-5度": -5,
    "It is minus 5 degrees.": -5,
    "The balance is $-5.": -5,
    "The answer is twenty-one.": 21,
    "答案是二十一。": 21,
}


@pytest.mark.parametrize(("text", "number"), NUMBERS.items())
def test_the_number_that_a_text_gives(text, number):
    assert quantity_in(text).values == (Fraction(number),)


@pytest.mark.parametrize("text", ["The answer is 12 or 15.", "No one knows.", ""])
def test_a_hedge_or_a_refusal_gives_no_number(text):
    assert not quantity_in(text).values


def test_three_digits_after_a_separator_may_be_meant_either_way_outside_english():
    assert numeric(3125, "Das Ergebnis ist 3,125.") == numeric(3.125, "Das Ergebnis ist 3,125.") == 1
    assert numeric(114_200, "Mal 0,05 sind es $114,200.") == 1
    assert numeric(3.125, "The result is 3,125.") == numeric(70, "Das sind 70.000 Euro.") == 0


@pytest.mark.parametrize(
    ("sentence", "group", "point"),
    [("It is {}.", ",", "."), ("Es sind {} Euro.", ".", ","), ("Ответ: {}", "\xa0", ","), ("共{}元。", ",", ".")],
)
@given(st.decimals(-(10**9), 10**9, places=2))
def test_each_language_s_format(sentence, group, point, value):
    written = f"{value:,}".translate({ord(","): group, ord("."): point})
    assert quantity_in(sentence.format(written)).values == (Fraction(value),)


PICKS = {
    "故选B。": "B",
    "选项A不正确，选项B是正确的。": "B",
    "答案：（Ｂ）": "B",
    "Aは誤りです。正解はBです。": "B",
    "정답은 B입니다. A는 틀렸습니다.": "B",
    "คำตอบคือข้อ B": "B",
    "A resposta correta é a alternativa B.": "B",
    "La respuesta correcta es la opción B, no la A.": "B",
    "E quindi la risposta è B.": "B",
    "La bonne réponse est B. L'option A est fausse.": "B",
    "Nicht A, sondern B.": "B",
    "Правильный ответ: В": "B",
    "Doğru cevap B'dir.": "B",
    "उत्तर: B\nA गलत है।": "B",
    "B) Vitamin C, kept at 4 °C": "B",
    "B. P(A) = P(C)\n\nA and C ignore the overlap.": "B",
    "A) Copper is wrong.\nB) Iron fits.\nC) Tin doesn't rust.": "B",
    "A) Copper\nB) Iron\nC) Tin\n\nB) Iron": "B",
    "A and C are incorrect, so it must be B.": "B",
    "The answer is not A. It is B.": "B",
    "The answer is A. No, wait: the answer is B.": "B",
    "B) It does not change": "B",
    "B) 42\nA) is too low and C) is too high.": "B",
    "La réponse est A car B est faux.": "A",
    "A) Copper is wrong.": None,
    "<answer>b</answer>": "B",
    '{"answer": "B", "why": "A is too small"}': "B",
    "答案是A或B": None,
    "Antwort: A oder B": None,
    "A) Copper\nB) Iron\nC) Tin": None,
    "It is not A.": None,
    "We need $n_{B}$ and [A] at 80 °F, so": None,
    "A good question. I can't tell.": None,
}


@pytest.mark.parametrize(("text", "letter"), PICKS.items())
def test_the_option_that_a_text_picks(text, letter):
    assert choice_in(text, "ABCDEFGHIJ") == letter


@pytest.mark.parametrize(
    ("scorer", "expected", "text", "score", "doubt"),
    [
        (exact, "東京", "「東京」。", 1, None),
        (exact, "42", "٤٢", 1, None),
        (exact, "102", "10²", 0, None),
        (exact, "Lima", "It is Lima.", 0, "unsure"),
        (exact, "Bogotá", "Bogota", 0, "unsure"),
        (exact, "Lima", "Cusco", 0, None),
        (exact, "Lima", "<think>Lima, or", 0, "unread"),
        (contains, "tag", "Use the <think> tag.", 1, None),
        (contains, "Paris", "수도는 Paris입니다.", 1, None),
        (contains, "Paris", "首都是Paris。", 1, None),
        (contains, "울산", "서울산입니다", 0, "unsure"),
        (contains, "कम", "पानी की कमी है", 0, None),
        (contains, "Helsinki", "Matkustan Helsinkiin.", 0, "unsure"),
        (contains, "Lima", "It is not Lima.", 0, None),
        (contains, "Lima", "Lima is big, but the answer is Cusco.", 1, "unsure"),
        (contains, "5", "答案是-5", 0, None),
        (contains, "5", "It is .5", 0, None),
        (contains, "1000", "About 1,000 people.", 1, None),
        (contains, "no", "No, though some say yes.", 1, None),
        (contains, "yes", "No, though some say yes.", 0, None),
        (contains, "no", "I have no idea.", 0, None),
        (contains, "no", "Some say yes. The answer is no.", 1, None),
        (contains, "false", "That is false in general.", 1, None),
        (contains, "non", "Oui, il est non seulement rapide.", 0, None),
        (token_f1, "5", "-5", 0, None),
        (token_f1, "12", "1/2", 0, None),
        (token_f1, "1000 km", "1,000 km.", 1, None),
        (token_f1, "Lima", "It is Lima", 0.5, "unsure"),
        (token_f1, "서울", "서울이다", 2 / 3, "unsure"),
        (numeric, 3, "3 people share 12.", 0, "unsure"),
        (numeric, 3, "3 + 9 = 12", 0, None),
        (numeric, 3, "3 million", 0, "unsure"),
        (numeric, 3, "I can't say.", 0, "unread"),
        (multiple_choice, "B", "Iron.", 0, "unread"),
        (multiple_choice, "B", "Not B. Answer: C", 0, None),
        (json_fields, {"a": 1}, '{"a": 1}\nWith no match, I would send {"a": null}.', 1, None),
        (json_fields, {"a": "x y"}, '{"a": "x\ny"}', 1, None),
        (json_fields, {"a": 1}, "a is 1", 0, "unread"),
        (json_fields, {"a": 1}, '{"a": 2}', 0, None),
    ],
)
def test_scores_and_doubts(scorer, expected, text, score, doubt):
    found = scorer(expected, text)
    assert (found, getattr(found, "doubt", None)) == (pytest.approx(score), doubt)
