/* The library's entry points. They are compiled for the plainest processor of their kind, since they must run on those
   that the rest cannot. NEEDS lists the features that each copy of the network uses, the quickest copy first. */

enum { avx = 1, avx2 = 2, fma = 4, avxvnni = 8, avx512f = 16, avx512bw = 32, avx512dq = 64, avx512vl = 128,
       avx512vnni = 256, avx512vbmi = 512, dotprod = 1024, neon = 2048 };

#ifdef __x86_64__
#include <cpuid.h>

static unsigned features(void) {
    unsigned a, b, c, d, saved, found;
    __cpuid(1, a, b, c, d);
    if (!(c & bit_OSXSAVE)) return 0;
    found = (c & bit_AVX ? avx : 0) | (c & bit_FMA ? fma : 0);
    __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0)); /* the registers that the system keeps for each thread */
    if ((saved & 0x06) != 0x06 || !__get_cpuid_count(7, 0, &a, &b, &c, &d)) return 0;
    found |= b & bit_AVX2 ? avx2 : 0;
    if ((saved & 0xE0) == 0xE0)
        found |= (b & bit_AVX512F ? avx512f : 0) | (b & bit_AVX512BW ? avx512bw : 0) | (b & bit_AVX512DQ ? avx512dq : 0) |
                 (b & bit_AVX512VL ? avx512vl : 0) | (c & bit_AVX512VNNI ? avx512vnni : 0) | (c & bit_AVX512VBMI ? avx512vbmi : 0);
    if (a < 1) return found;
    __cpuid_count(7, 1, a, b, c, d);
    return found | (a & bit_AVXVNNI ? avxvnni : 0);
}
#else
enum { AT_HWCAP = 16, HWCAP_NEON = 1 << 12, HWCAP_ASIMDDP = 1 << 20 };
unsigned long getauxval(unsigned long type);

static unsigned features(void) {
#ifdef __aarch64__
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? dotprod : 0;
#else
    return getauxval(AT_HWCAP) & HWCAP_NEON ? neon : 0;
#endif
}
#endif

/* Returns which copy of the network to run, or MODEL_UNSUPPORTED. The answer is kept, since asking for the
   processor's features is slow in a virtual machine. */
static int chosen_copy(void) {
    enum { UNKNOWN = -100 };
    static const unsigned needs[] = {NEEDS};
    static int kept = UNKNOWN;
    int copy = __atomic_load_n(&kept, __ATOMIC_RELAXED);
    if (copy != UNKNOWN) return copy;
    unsigned present = features();
    copy = MODEL_UNSUPPORTED;
    for (int each = sizeof needs / sizeof *needs - 1; each >= 0; each--)
        if (!(needs[each] & ~present)) copy = each;
    __atomic_store_n(&kept, copy, __ATOMIC_RELAXED);
    return copy;
}

void model_network(int copy, int threads, int thread, const uint8_t *pixels, void *outputs, void *arena, int *done);
int model_prepare_unchecked(const model_image *, uint8_t *, void *);
ptrdiff_t model_predict_unchecked(const model_image *, int, float, model_result *, size_t, void *);

int model_supported(void) { return chosen_copy() != MODEL_UNSUPPORTED; }

/* For the Python runtime, which brings its own threads. */
void model_run_share(int threads, int thread, const uint8_t *pixels, void *outputs, void *workspace, int *done) {
    model_network(chosen_copy(), threads, thread, pixels, outputs, workspace, done);
}

int model_run(const uint8_t *pixels, model_output outputs[MODEL_OUTPUTS], void *workspace) {
    int done = 0;
    if (!model_supported()) return MODEL_UNSUPPORTED;
    model_run_share(1, 0, pixels, outputs, workspace, &done);
    return 0;
}

int model_prepare(const model_image *image, uint8_t *pixels, void *workspace) {
    return model_supported() ? model_prepare_unchecked(image, pixels, workspace) : MODEL_UNSUPPORTED;
}

ptrdiff_t model_predict(const model_image *image, float threshold, model_result *results, size_t capacity, void *workspace) {
    return model_supported() ? model_predict_unchecked(image, 1, threshold, results, capacity, workspace) : MODEL_UNSUPPORTED;
}

ptrdiff_t model_predict_untiled(const model_image *image, float threshold, model_result *results, size_t capacity, void *workspace) {
    return model_supported() ? model_predict_unchecked(image, 0, threshold, results, capacity, workspace) : MODEL_UNSUPPORTED;
}
