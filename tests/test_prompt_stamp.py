from collections import Counter

from signoff.middleware import PromptStamp
from tests.support import prompts

VARIANTS = {"A": "Be brief.", "B": "Be warm."}


def test_the_version_ends_the_system_prompt(make_agent):
    agent = make_agent(["Hello."], system_prompt="You sell coffee.", middleware=[PromptStamp("v3")])
    agent.invoke("Hi")
    assert prompts(agent)[0][0].text == "You sell coffee.\n\n[prompt v3]"


def test_a_thread_keeps_its_variant(make_agent):
    name = PromptStamp("v3", VARIANTS).variant("t")
    for variants in (VARIANTS, dict(reversed(VARIANTS.items()))):
        agent = make_agent(["Hello."], middleware=[PromptStamp("v3", variants)])
        agent.invoke("Hi", "t")
        assert prompts(agent)[0][0].text == f"{VARIANTS[name]}\n\n[prompt v3/{name}]"


def test_threads_are_split_evenly():
    shares = Counter(map(PromptStamp("v3", VARIANTS).variant, map(str, range(1000))))
    assert 450 < shares["A"] < 550 and shares["A"] + shares["B"] == 1000
