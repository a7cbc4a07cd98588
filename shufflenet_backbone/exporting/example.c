/* Runs the model on a binary PPM of the model's size, and prints what it finds.
   cc -O2 example.c libmodel.a -lm -o example && ./example sample.ppm */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

static uint8_t pixels[MODEL_HEIGHT * MODEL_WIDTH * 3];
static model_output outputs[MODEL_OUTPUTS];
static _Alignas(64) char workspace[MODEL_WORKSPACE_BYTES];

#if defined(MODEL_DETECTION)
typedef struct { float score, corners[4]; int label; } box;

static int by_falling_score(const void *a, const void *b) {
    float first = ((const box *)a)->score, second = ((const box *)b)->score;
    return (first < second) - (first > second);
}

static float overlap(const float *a, const float *b) {
    float shared = fmaxf(fminf(a[2], b[2]) - fmaxf(a[0], b[0]), 0) * fmaxf(fminf(a[3], b[3]) - fmaxf(a[1], b[1]), 0);
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared);
}

static float probability(const float *logits, int label, int step) {
    float own = logits[label * step], lead = own - (MODEL_SOFTMAX ? logits[MODEL_CLASSES * step] : 0);
    float total = 1 + expf(-lead);
    if (1 / total <= MODEL_SCORE_THRESHOLD) return 0; /* the other classes could only lower it */
    for (int c = 0; MODEL_SOFTMAX && c < MODEL_CLASSES; c++) total += c == label ? 0 : expf(logits[c * step] - own);
    return 1 / total;
}

static void place(box *found, const float *anchor, const float *deltas, int step) {
    for (int axis = 0; axis < 2; axis++) {
        float size = anchor[axis + 2] - anchor[axis], limit = axis ? MODEL_HEIGHT : MODEL_WIDTH;
        float centre = anchor[axis] + size * (0.5f + deltas[axis * step] * model_box_stds[axis]);
        float log_scale = deltas[(axis + 2) * step] * model_box_stds[axis + 2];
        float half = size * expf(fminf(fmaxf(log_scale, -MODEL_LARGEST_LOG_SCALE), MODEL_LARGEST_LOG_SCALE)) / 2;
        found->corners[axis] = fminf(fmaxf(centre - half, 0), limit);
        found->corners[axis + 2] = fminf(fmaxf(centre + half, 0), limit);
    }
}

static void report(void) {
    static box boxes[MODEL_OUTPUTS];
    int count = 0, kept = 0, anchor = 0;
    for (int level = 0; level < MODEL_LEVELS; level++) {
        int cells = model_levels[level].cells;
        for (int cell = 0; cell < cells; cell++) {
            for (int a = 0; a < model_levels[level].anchors; a++, anchor++) {
                const float *logits = outputs + model_levels[level].scores + a * (MODEL_CLASSES + MODEL_SOFTMAX) * cells + cell;
                for (int c = 0; c < MODEL_CLASSES; c++) {
                    boxes[count] = (box){.score = probability(logits, c, cells), .label = c};
                    const float *deltas = outputs + model_levels[level].boxes + a * 4 * cells + cell;
                    if (boxes[count].score > MODEL_SCORE_THRESHOLD) place(&boxes[count++], model_anchors[anchor], deltas, cells);
                }
            }
        }
    }
    qsort(boxes, count, sizeof *boxes, by_falling_score);
    for (int i = 0; i < count && i < MODEL_MOST_CANDIDATES && kept < MODEL_MOST_BOXES; i++) {
        const float *at = boxes[i].corners;
        if (at[2] <= at[0] || at[3] <= at[1]) continue;
        int repeated = 0;
        for (int j = 0; j < kept; j++)
            repeated |= boxes[j].label == boxes[i].label && overlap(boxes[j].corners, boxes[i].corners) > MODEL_IOU_THRESHOLD;
        if (repeated) continue;
        boxes[kept++] = boxes[i];
        printf("%.3f %.1f %.1f %.1f %.1f %s\n", boxes[i].score, at[0], at[1], at[2], at[3], model_class_names[boxes[i].label]);
    }
}
#elif defined(MODEL_SEGMENTATION)
static void report(void) {
    int counts[256] = {0};
    for (int i = 0; i < MODEL_OUTPUTS; i++) counts[outputs[i]]++;
    for (int c = 0; c < MODEL_CLASSES; c++) printf("%d pixels of %s\n", counts[c], model_class_names[c]);
}
#else
static void report(void) {
    int best = 0;
    for (int c = 1; c < MODEL_CLASSES; c++) best = outputs[c] > outputs[best] ? c : best;
    printf("%s\n", model_class_names[best]);
}
#endif

int main(int argc, char **argv) {
    int width, height;
    FILE *file = argc > 1 ? fopen(argv[1], "rb") : NULL;
    if (!file || fscanf(file, "P6 %d %d 255", &width, &height) != 2 || width != MODEL_WIDTH || height != MODEL_HEIGHT ||
        fgetc(file) == EOF || fread(pixels, sizeof pixels, 1, file) != 1) {
        fprintf(stderr, "usage: %s IMAGE.ppm [RAW_OUTPUTS], with an image of %dx%d\n", argv[0], MODEL_WIDTH, MODEL_HEIGHT);
        return 1;
    }
    model_run(pixels, outputs, workspace);
    report();
    return argc > 2 && !((file = fopen(argv[2], "wb")) && fwrite(outputs, sizeof outputs, 1, file) == 1 && !fclose(file));
}
