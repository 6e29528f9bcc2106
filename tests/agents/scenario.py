"""The scripted model, and the project that it works in.

The model takes each step only once it has read that step's cue. The cues are in a file, in the note
for an image, and in a late tool's definition and result, so it reaches its answer only if each of
those has reached its prompt.
"""

import struct
import zlib
from pathlib import Path

import late_tool
from clients import Agent, Call
from reciter import AWAIT_RESULTS, END, MARKERS, TEMPLATE, Script, write_reciter

TASK_CUE, NOTES_CUE = "cue_task", "cue_notes"
TASK_ANSWER = "The tide is high."
# What the user says later, in this order, and the answer to it.
ANSWERS = {
    "cue_resume": "I am back.",
    "cue_fill": "I have read the first log.",
    "cue_compact": "That is shorter.",
    "cue_refill": "I have read the second log.",
    "cue_overflow": "I have read the third log.",
    "cue_end": "All is done.",
}
SUMMARY_CUE = "REMINDER: Do NOT call any tools"  # of Claude Code's request for one
SUMMARY = "We found the tide."


def answering(answer: str, cue: str | None) -> Script:
    return Script(["<think>", f"I will say: {answer}", "</think>", answer, END], cue)


def calling(call: Call, cue: str) -> Script:
    thought = ["<think>", f"I need {call.tool}.", "</think>"]
    argument = ["<arg_key>", call.key, "</arg_key>", "<arg_value>", call.value, "</arg_value>"]
    return Script(
        [*thought, "<tool_call>", call.tool, *argument, "</tool_call>", AWAIT_RESULTS], cue
    )


def write_model(path: Path, agent: type[Agent], image_note: str) -> Path:
    """`image_note` is a phrase of what the prompt has in the place of an image."""
    scripts = [
        answering("I have no cue.", None),
        calling(agent.shell, TASK_CUE),
        calling(agent.view_image, NOTES_CUE),
    ]
    tide = Call(agent.late_tool, "port", "Dover")
    if agent.search:
        scripts += [calling(agent.search, image_note), calling(tide, late_tool.DEFINITION_CUE)]
    else:
        scripts.append(calling(tide, image_note))
    scripts.append(answering(TASK_ANSWER, late_tool.RESULT_CUE))
    scripts += [answering(answer, cue) for cue, answer in ANSWERS.items()]
    scripts.append(answering(f"<summary>{SUMMARY}</summary>", SUMMARY_CUE))
    cues = [script.cue for script in scripts if script.cue]
    template = TEMPLATE.replace(" if loop.index0 > turn.start", "")  # it keeps all reasoning
    return write_reciter(path, *scripts, template=template, markers=MARKERS + cues)


def black_png(side: int) -> bytes:
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0),
        b"IDAT" + zlib.compress(bytes(side * (side + 1))),
        b"IEND",
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


def write_project(folder: Path) -> Path:
    folder.mkdir()
    (folder / "notes.txt").write_text(f"Look at chart.png. {NOTES_CUE}{log_of(6_000)}\n")
    (folder / "chart.png").write_bytes(black_png(32))
    return folder


def log_of(tokens: int) -> str:
    """Text of about that length: the model reads a byte as a token."""
    return "".join(f"\nline {number:06} is good" for number in range(tokens // 20))
