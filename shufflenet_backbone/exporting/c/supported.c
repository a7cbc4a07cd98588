/* Compiled by itself, for the plainest processor of its kind, since it must run on those that the rest cannot. */

#ifdef __x86_64__
#include <cpuid.h>

static int has(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

int model_supported(void) {
    unsigned a, b, c, d, saved;
    __cpuid(1, a, b, c, d);
    if (!has(c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C)) return 0;
    __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0)); /* the registers that the system keeps for each thread */
    if (!has(saved, 0x06) || !__get_cpuid_count(7, 0, &a, &b, &c, &d) || !has(b, bit_AVX2 | bit_BMI | bit_BMI2)) return 0;
    if (!NEEDS_AVX512) return 1;
    if (!has(saved, 0xE0) || !has(b, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL)) return 0;
    if (!has(c, bit_AVX512VBMI | bit_AVX512VNNI)) return 0;
    __cpuid_count(7, 1, a, b, c, d);
    return has(a, bit_AVX512BF16);
}
#else
enum { AT_HWCAP = 16, HWCAP_ASIMDDP = 1 << 20 };
unsigned long getauxval(unsigned long type);

int model_supported(void) { return !NEEDS_DOT_PRODUCT || getauxval(AT_HWCAP) & HWCAP_ASIMDDP; }
#endif
