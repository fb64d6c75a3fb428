"""Spare threads that run the blocks of shared loops, for whichever chain has some waiting.

A chain posts a loop on its `Memory.desk` and takes blocks from the front, while helpers take them
from the back. So it never waits for a helper that has not begun. A thread with nothing to do polls
for a moment and then sleeps on one of Python's own locks, which need no GIL. The code is LLVM text,
since it needs atomic instructions.
"""

from __future__ import annotations

import ctypes
import functools
import platform
import threading
import weakref
from collections.abc import Sequence
from string import Template

import numpy as np
from numpy.typing import NDArray

from mixwell.codegen import machine
from mixwell.native.routine import DESK_WORDS, Bound, Memory

# The words of a desk. The ticket holds the first waiting block in its upper half, and in its lower
# half the block after the last. `pending` counts the unfinished blocks, and the chain until it
# sleeps on `lock`.
_DESK = ("ticket", "pending", "failed", "job", "a", "b", "board", "lock")
# Those of the board. Its seats and desks are lists of addresses.
_BOARD = ("closing", "helpers", "chains", "acquire", "release", "seats", "desks")
_SEAT = ("asleep", "bell")
# Those of a job, which go on with the frame of each block.
_JOB = ("count", "address", "desk", "frames")

_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
#: How often a thread looks for work before it sleeps: for some tens of microseconds.
_POLLS = 2000 if _IS_X86 else 100_000

_TEXT = Template("""
define internal i64 @word(ptr %record, i64 %field) {
  %place = getelementptr i64, ptr %record, i64 %field
  %word = load atomic i64, ptr %place seq_cst, align 8
  ret i64 %word
}

define internal ptr @pointer(ptr %record, i64 %field) {
  %word = call i64 @word(ptr %record, i64 %field)
  %pointer = inttoptr i64 %word to ptr
  ret ptr %pointer
}

define internal void @set(ptr %record, i64 %field, i64 %word) {
  %place = getelementptr i64, ptr %record, i64 %field
  store atomic i64 %word, ptr %place release, align 8
  ret void
}

; Call the board's acquire or release on the lock in a record's field.
define internal void @on_lock(ptr %board, i64 %action, ptr %record, i64 %field) {
  %function = call ptr @pointer(ptr %board, i64 %action)
  %lock = call ptr @pointer(ptr %record, i64 %field)
  call void %function(ptr %lock, i32 1)
  ret void
}

; Take one off the desk's pending count, and return whether that was the last.
define internal i1 @count_off(ptr %desk) {
  %pending = getelementptr i64, ptr %desk, i64 $pending
  %before = atomicrmw sub ptr %pending, i64 1 seq_cst
  %last = icmp eq i64 %before, 1
  ret i1 %last
}

; Run one block, and return whether any was waiting.
define internal i1 @take(ptr %desk, i1 %from_front) {
entry:
  %place = getelementptr i64, ptr %desk, i64 $ticket
  br label %look
look:
  %ticket = load atomic i64, ptr %place monotonic, align 8
  %front = lshr i64 %ticket, 32
  %end = and i64 %ticket, 4294967295
  %waiting = icmp ult i64 %front, %end
  br i1 %waiting, label %claim, label %none
claim:
  %step = select i1 %from_front, i64 4294967296, i64 -1
  %rest = add i64 %ticket, %step
  %outcome = cmpxchg ptr %place, i64 %ticket, i64 %rest seq_cst seq_cst
  %won = extractvalue { i64, i1 } %outcome, 1
  br i1 %won, label %run, label %look
run:
  %back = sub i64 %end, 1
  %block = select i1 %from_front, i64 %front, i64 %back
  %job = call ptr @pointer(ptr %desk, i64 $job)
  %a = call ptr @pointer(ptr %desk, i64 $a)
  %b = call ptr @pointer(ptr %desk, i64 $b)
  %address = call ptr @pointer(ptr %job, i64 $address)
  %field = add i64 %block, $frames
  %frame = call ptr @pointer(ptr %job, i64 %field)
  %result = call double %address(ptr %a, ptr %b, ptr %frame)
  %sound = fcmp oeq double %result, 0.0
  br i1 %sound, label %finish, label %fail
fail:
  call void @set(ptr %desk, i64 $failed, i64 1)
  br label %finish
finish:
  %last = call i1 @count_off(ptr %desk)
  br i1 %last, label %ring, label %done
ring:
  %board = call ptr @pointer(ptr %desk, i64 $board)
  call void @on_lock(ptr %board, i64 $release, ptr %desk, i64 $lock)
  br label %done
done:
  ret i1 true
none:
  ret i1 false
}

; Wake those who are asleep, until this many have been woken.
define internal void @wake(ptr %board, i64 %most) {
entry:
  %helpers = call i64 @word(ptr %board, i64 $helpers)
  %seats = call ptr @pointer(ptr %board, i64 $seats)
  br label %test
test:
  %k = phi i64 [0, %entry], [%next, %look], [%next, %claim], [%next, %ring]
  %left = phi i64 [%most, %entry], [%left, %look], [%left, %claim], [%fewer, %ring]
  %within = icmp slt i64 %k, %helpers
  %wanted = icmp sgt i64 %left, 0
  %goes_on = and i1 %within, %wanted
  br i1 %goes_on, label %look, label %done
look:
  %next = add i64 %k, 1
  %seat = call ptr @pointer(ptr %seats, i64 %k)
  %asleep = call i64 @word(ptr %seat, i64 $asleep)
  %sleeps = icmp ne i64 %asleep, 0
  br i1 %sleeps, label %claim, label %test
claim:
  %flag = getelementptr i64, ptr %seat, i64 $asleep
  %before = atomicrmw xchg ptr %flag, i64 0 seq_cst
  %won = icmp ne i64 %before, 0
  br i1 %won, label %ring, label %test
ring:
  call void @on_lock(ptr %board, i64 $release, ptr %seat, i64 $bell)
  %fewer = sub i64 %left, 1
  br label %test
done:
  ret void
}

; A chain's side: run all the blocks of a job, and return whether any failed.
define i64 @routine(ptr %a, ptr %b, ptr %job) {
entry:
  %desk = call ptr @pointer(ptr %job, i64 $desk)
  %count = call i64 @word(ptr %job, i64 $count)
  %job_word = ptrtoint ptr %job to i64
  %a_word = ptrtoint ptr %a to i64
  %b_word = ptrtoint ptr %b to i64
  %with_chain = add i64 %count, 1
  call void @set(ptr %desk, i64 $job, i64 %job_word)
  call void @set(ptr %desk, i64 $a, i64 %a_word)
  call void @set(ptr %desk, i64 $b, i64 %b_word)
  call void @set(ptr %desk, i64 $failed, i64 0)
  call void @set(ptr %desk, i64 $pending, i64 %with_chain)
  call void @set(ptr %desk, i64 $ticket, i64 %count)
  %board = call ptr @pointer(ptr %desk, i64 $board)
  %alone = icmp eq ptr %board, null
  br i1 %alone, label %work, label %summon
summon:
  %others = sub i64 %count, 1
  call void @wake(ptr %board, i64 %others)
  br label %work
work:
  %took = call i1 @take(ptr %desk, i1 true)
  br i1 %took, label %work, label %poll
poll:
  %polls = phi i64 [0, %work], [%more, %poll]
  $pause
  %more = add i64 %polls, 1
  %pending = call i64 @word(ptr %desk, i64 $pending)
  %unfinished = icmp ne i64 %pending, 1
  %patient = icmp slt i64 %more, $polls
  %again = and i1 %unfinished, %patient
  br i1 %again, label %poll, label %leave
leave:
  %last = call i1 @count_off(ptr %desk)
  br i1 %last, label %done, label %sleep
sleep:
  call void @on_lock(ptr %board, i64 $acquire, ptr %desk, i64 $lock)
  br label %done
done:
  %failed = call i64 @word(ptr %desk, i64 $failed)
  ret i64 %failed
}

; A helper's side, until it is dismissed.
define void @serve(ptr %board, ptr %seat) {
entry:
  %chains = call i64 @word(ptr %board, i64 $chains)
  %desks = call ptr @pointer(ptr %board, i64 $desks)
  br label %look
look:
  %k = phi i64 [0, %entry], [%k, %look], [%next, %idle], [0, %sleep]
  %polls = phi i64 [0, %entry], [0, %look], [%more, %idle], [0, %sleep]
  %desk = call ptr @pointer(ptr %desks, i64 %k)
  %took = call i1 @take(ptr %desk, i1 false)
  br i1 %took, label %look, label %idle
idle:
  $pause
  %after = add i64 %k, 1
  %round = icmp eq i64 %after, %chains
  %next = select i1 %round, i64 0, i64 %after
  %more = add i64 %polls, 1
  %patient = icmp slt i64 %more, $polls
  br i1 %patient, label %look, label %doze
doze:
  call void @set(ptr %seat, i64 $asleep, i64 1)
  fence seq_cst
  %closing = call i64 @word(ptr %board, i64 $closing)
  %open = icmp eq i64 %closing, 0
  br i1 %open, label %sleep, label %done
sleep:
  call void @on_lock(ptr %board, i64 $acquire, ptr %seat, i64 $bell)
  br label %look
done:
  ret void
}

define void @dismiss(ptr %board) {
  call void @set(ptr %board, i64 $closing, i64 1)
  fence seq_cst
  %helpers = call i64 @word(ptr %board, i64 $helpers)
  call void @wake(ptr %board, i64 %helpers)
  ret void
}
""")


@functools.cache
def _code() -> machine.Code:
    places = {name: k for record in (_DESK, _BOARD, _SEAT, _JOB) for k, name in enumerate(record)}
    pause = "void @llvm.x86.sse2.pause()" if _IS_X86 else "void @llvm.donothing()"
    text = _TEXT.substitute(places, pause=f"call {pause}", polls=_POLLS) + f"declare {pause}"
    with machine.lock:
        return machine.assemble(text, machine.machine())


def run_address() -> int:
    """The C address of `int64 run(a, b, job)`, which is not zero if a block has failed."""
    return _code().address


def job(blocks: Sequence[Bound], memory: Memory) -> NDArray[np.int64]:
    """What tells `run` of the blocks of one routine, each bound to this memory."""
    memory.shares_work = True
    frames = (block.frame for block in blocks)
    return np.array([len(blocks), blocks[0].address, memory.desk.ctypes.data, *frames], np.int64)


def _python(name: str) -> int:
    """The address of a function of Python's stable C interface."""
    return ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0


class Crew:
    """Up to `helpers` threads that serve the chains of these memories until `close`."""

    def __init__(self, memories: Sequence[Memory], helpers: int) -> None:
        self._locks: list[int] = []
        weakref.finalize(self, _free, self._locks).atexit = False  # type: ignore[misc]
        self._desks = [memory.desk for memory in memories]
        self._seats = [np.zeros(DESK_WORDS, np.int64) for _ in range(helpers)]
        self._lists = [
            np.array([record.ctypes.data for record in records], np.int64)
            for records in (self._seats, self._desks)
        ]
        actions = map(_python, ("PyThread_acquire_lock", "PyThread_release_lock"))
        lists = (addresses.ctypes.data for addresses in self._lists)
        self._board = np.array([0, helpers, len(memories), *actions, *lists], np.int64)
        for memory in memories:
            memory.crew = self  # A chain that outlasts its run still reads the board.
            memory.desk[_DESK.index("lock")] = self._held_lock()
            memory.desk[_DESK.index("board")] = self._board.ctypes.data
        self._threads: list[threading.Thread] = []
        for seat in self._seats:
            seat[_SEAT.index("bell")] = self._held_lock()

    def start(self) -> None:
        """Start the threads, or as many as the system allows."""
        for seat in self._seats:
            arguments = "serve", self._board, seat
            thread = threading.Thread(
                target=self._call, args=arguments, name="mixwell", daemon=True
            )
            try:
                thread.start()
            except RuntimeError:
                break
            self._threads.append(thread)

    def close(self, seconds: float) -> None:
        """Let the threads end, and wait up to so long for each. Chains can go on without them."""
        self._call("dismiss", self._board)
        for thread in self._threads:
            thread.join(seconds)

    def _call(self, name: str, *records: NDArray[np.int64]) -> None:
        kind = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(records))
        kind(_code().engine.get_function_address(name))(*(r.ctypes.data for r in records))

    def _held_lock(self) -> int:
        lock: int = ctypes.PYFUNCTYPE(ctypes.c_void_p)(_python("PyThread_allocate_lock"))()
        if not lock:
            raise MemoryError("no lock could be made")
        self._locks.append(lock)
        acquire = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
        acquire(_python("PyThread_acquire_lock"))(lock, 1)
        return lock


def _free(locks: Sequence[int]) -> None:
    for lock in locks:
        ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(_python("PyThread_free_lock"))(lock)
