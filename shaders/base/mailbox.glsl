// As last_arrival.glsl, but with no fence: NVIDIA's take a microsecond each. Every value has a slot, a word that is zero
// while it is empty. The last workgroup may find that a value is still on its way, and then looks again. Its sender has
// counted itself in, and waits for nobody, so that too needs no promise that workgroups run together.

layout(buffer_reference, std430, buffer_reference_align = 4) buffer Slot { uint bits; };

const uint EMPTY_SLOT = 0;
shared uint arrivals;

// Only a NaN has all bits set, and another NaN stands in for it.
uint as_mail(float value) { return max(~floatBitsToUint(value), EMPTY_SLOT + 1); }
float from_mail(uint bits) { return uintBitsToFloat(~bits); }

void post(Addr slot, float value) { atomicStore(Slot(slot).bits, as_mail(value), gl_ScopeDevice, 0, gl_SemanticsRelaxed); }

// Every thread calls this after its posts. True in the workgroup that comes last of `parts`, which must then collect
// every value, once. Leaves the counter at zero.
bool posts_last(Addr counter, uint parts) {
    barrier();
    if (thread == 0) {
        uint before = atomicAdd(Slot(counter).bits, 1u);
        if (before + 1 == parts) atomicExchange(Slot(counter).bits, 0u);
        arrivals = before + 1;
    }
    barrier();
    return arrivals == parts;
}

// Fills each of the `count` words of `mail` that is EMPTY_SLOT from `slot_of(n)`, and empties that. All are fetched at once.
#define COLLECT(mail, count, slot_of)                                                           \
    [[dont_unroll]] for (bool is_whole = false; !is_whole;) {                                   \
        [[unroll]] for (uint n = 0; n < (count); n++) {                                         \
            if (mail[n] == EMPTY_SLOT) mail[n] = atomicExchange(Slot(slot_of(n)).bits, EMPTY_SLOT); \
        }                                                                                       \
        is_whole = true;                                                                        \
        [[unroll]] for (uint n = 0; n < (count); n++) is_whole = is_whole && mail[n] != EMPTY_SLOT; \
    }
