"""The driver is the loop that walks a table of steps and calls their kernels.

It is written in LLVM IR because a Python call costs as much as a small layer does, and holds the interpreter's lock.
"""

from .operands import ARGUMENT_COUNT
from .program import CONSTANTS, STEP

NAME = "shufflenet_run_steps"
_SPINS = 4096  # between two offers to give up the core
_FIELD = {name: index for index, name in enumerate(STEP.names or ())}

DRIVER_IR = f"""
%step = type {{ i32, i32, i32, i32, i32, [{ARGUMENT_COUNT} x i32] }}  ; program.STEP

declare i32 @sched_yield()

; Return one field of a step.
define internal i32 @field(ptr %this, i32 %index) nounwind {{
  %at = getelementptr i32, ptr %this, i32 %index
  %value = load i32, ptr %at
  ret i32 %value
}}

; Return one entry of a list of pointers.
define internal ptr @entry(ptr %list, i32 %index) nounwind {{
  %at = getelementptr ptr, ptr %list, i32 %index
  %value = load ptr, ptr %at
  ret ptr %value
}}

; Spin until %done reaches %needed, and offer the core to other threads now and then.
define internal void @wait(ptr %done, i32 %needed) nounwind {{
start:
  br label %look
look:
  %tries = phi i32 [ 0, %start ], [ %more, %again ], [ 0, %rest ]
  %now = load atomic i32, ptr %done acquire, align 4
  %ready = icmp sge i32 %now, %needed
  br i1 %ready, label %end, label %again
again:
  %more = add i32 %tries, 1
  %tired = icmp eq i32 %more, {_SPINS}
  br i1 %tired, label %rest, label %look
rest:
  call i32 @sched_yield()
  br label %look
end:
  ret void
}}

; Run one step.
define internal void @call_kernel(ptr %this, ptr %kernels, ptr %blocks) nounwind {{
  %constants = call ptr @entry(ptr %blocks, i32 {CONSTANTS})
  %source_block = call i32 @field(ptr %this, i32 {_FIELD["source"]})
  %source = call ptr @entry(ptr %blocks, i32 %source_block)
  %result_block = call i32 @field(ptr %this, i32 {_FIELD["result"]})
  %result_memory = call ptr @entry(ptr %blocks, i32 %result_block)
  %offset = call i32 @field(ptr %this, i32 {_FIELD["offset"]})
  %result = getelementptr i8, ptr %result_memory, i32 %offset
  %arguments = getelementptr %step, ptr %this, i32 0, i32 {_FIELD["arguments"]}
  %number = call i32 @field(ptr %this, i32 {_FIELD["kernel"]})
  %kernel = call ptr @entry(ptr %kernels, i32 %number)
  call void %kernel(ptr %source, ptr %constants, ptr %result, ptr %arguments)
  ret void
}}

; Run one thread's steps. %done counts the finished steps of all threads. A thread adds its own when it reaches the
; next phase, and returns once the count reaches %until.
define void @{NAME}(ptr %steps, i32 %count, ptr %kernels, ptr %blocks, ptr %done, i32 %until) nounwind {{
start:
  br label %next
next:
  %index = phi i32 [ 0, %start ], [ %following, %run ]
  %counted = phi i32 [ 0, %start ], [ %now_counted, %run ]
  %phase = phi i32 [ 0, %start ], [ %needed, %run ]
  %uncounted = sub i32 %index, %counted
  %finished = icmp eq i32 %index, %count
  br i1 %finished, label %end, label %fetch
fetch:
  %this = getelementptr %step, ptr %steps, i32 %index
  %needed = call i32 @field(ptr %this, i32 {_FIELD["waits_for"]})
  %same_phase = icmp eq i32 %needed, %phase
  br i1 %same_phase, label %run, label %meet
meet:
  atomicrmw add ptr %done, i32 %uncounted release
  call void @wait(ptr %done, i32 %needed)
  br label %run
run:
  %now_counted = phi i32 [ %counted, %fetch ], [ %index, %meet ]
  call void @call_kernel(ptr %this, ptr %kernels, ptr %blocks)
  %following = add i32 %index, 1
  br label %next
end:
  atomicrmw add ptr %done, i32 %uncounted release
  call void @wait(ptr %done, i32 %until)
  ret void
}}
"""
