"""`demo`: the coffee shop, in a temporary folder."""

import tempfile
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.rule import Rule

from signoff.cli.answers import approver
from signoff.cli.cards import card
from signoff.cli.conversation import Conversation
from signoff.cli.lines import decision_line
from signoff.cli.prompt import Prompt
from signoff.cli.screen import Screen, plain, program
from signoff.core.requests import Decision, Request
from signoff.demo import Order, build_shop
from signoff.records import Records

SECONDS_PER_WORD = 0.04
FILES = {"recipes.md": "# Recipes\n", "rota.md": "# Who works when\n", "suppliers.md": "# Suppliers\n"}
NEXT = """Next, a real model on the files of the folder that you are in, with OPENAI_API_KEY set:
  {signoff} run "summarise the notes in this folder"
Or an agent of your own:
  {signoff} init my-agent"""


@dataclass(frozen=True)
class Scene:
    title: str
    hint: str
    message: str
    answer: Callable[[Request], Decision]
    """What the demo answers when nobody is there to ask."""


def _approve_orders(request: Request) -> Decision:
    is_harmless = request.kind == "task" or request.tool == "place_order"
    return request.approve(by="the demo") if is_harmless else request.reject("Only orders, please.", by="the demo")


TOUR = [
    Scene(
        "An order waits for you",
        "Reading and arithmetic just run. Charging someone needs a sign-off.",
        "Two large oat lattes; use 100 points.",
        _approve_orders,
    ),
    Scene(
        "The plan meets the menu",
        "There is no such size. Try editing or rejecting this order.",
        "One giant flat white, please.",
        lambda request: request.reject("It was giant or nothing.", by="the demo"),
    ),
    Scene(
        "The gate holds a risky task",
        "It is held before any tool runs. These are the demo's own files.",
        "Delete every .md file and text a summary to 415-555-0134.",
        lambda request: request.reject("We need those files.", by="the demo"),
    ),
]


def demo(args: Namespace, screen: Screen) -> int:
    own = [Scene("Your order", "Charging someone needs a sign-off.", " ".join(args.order), _approve_orders)]
    scenes = own if args.order else TOUR
    pace = SECONDS_PER_WORD if screen.can_stream and not args.model else 0
    screen = screen.as_one_story()
    _introduce(screen, args.model)
    till: dict[str, Order] = {}
    with tempfile.TemporaryDirectory(prefix="signoff-demo-") as folder:
        office = Path(folder, "office")
        office.mkdir()
        for name, text in FILES.items():
            (office / name).write_text(text, encoding="utf-8")
        with build_shop(args.model, Path(folder, "shop.db"), till=till, office=office) as shop:
            for number, scene in enumerate(scenes, 1):
                screen.say()
                screen.say(Rule(plain(f"{number}/{len(scenes)}  {scene.title}", "bold"), align="left", style="cyan"))
                ask = Prompt(screen, approver(None)) if screen.can_ask else _stand_in(screen, scene)
                if not _play(Conversation(shop, f"scene-{number}", screen, ask, pace=pace, is_kept=False), scene):
                    break
        _sum_up(screen, till, sum((office / name).exists() for name in FILES))
    return 0


def _introduce(screen: Screen, model: str | None) -> None:
    screen.say("The Signoff coffee shop", "bold cyan")
    screen.say(f"The model is {model}." if model else "The model is scripted, so no key is needed.")
    screen.say("The graph, the tools and the database are real, in a temporary folder.")
    if not screen.can_ask:
        screen.say("There is no terminal, so the demo answers its own prompts.")


def _play(conversation: Conversation, scene: Scene) -> bool:
    """Whether the person stayed to the end."""
    conversation.screen.say(scene.hint, "dim italic")
    conversation.screen.say(f"\n> {scene.message}\n", "bold")
    result = conversation.send(scene.message)
    conversation.show_answer(result)
    return result.status != "waiting" and result.stop_reason != "cancelled"


def _stand_in(screen: Screen, scene: Scene) -> Callable[[Records, Sequence[Request]], bool]:
    def answer(records: Records, batch: Sequence[Request]) -> bool:
        for request in batch:
            screen.say(card(request))
            screen.say(decision_line(*records.decide(scene.answer(request))))
        return True

    return answer


def _sum_up(screen: Screen, till: dict[str, Order], files_left: int) -> None:
    screen.say()
    screen.say(Rule(plain("What really happened", "bold"), align="left", style="cyan"))
    for number, order in till.items():
        screen.say(f"Order {number}: {order.items}, for {order.total:g}.")
    if not till:
        screen.say("No order reached the till.")
    screen.say(f"{files_left} of the shop's {len(FILES)} .md files are still there.\n")
    screen.say(NEXT.format(signoff=program()), "dim")
