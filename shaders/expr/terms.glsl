// An epilogue's terms, on a `Value` that is a float or a quad. src/kernel/program.rs prints them.
// They are `precise`, so that no compiler moves a factor across nodes, where it could underflow or overflow.
#if EPILOGUE_LENGTH
#include "base/activation.glsl"
#endif

#define AT(value) value
#define MAP(name, value) precise Value name = value;

Value epilogue(Value own, Value gate_sum, Operands operands) {
    EPILOGUE_TERMS
    return EPILOGUE_RESULT;
}

#undef AT
#undef MAP
#undef Value
