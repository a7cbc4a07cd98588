/* A user's program: caller WIDTH HEIGHT STRIDE FORMAT THRESHOLD < pixels > results.
   Every buffer has just its size, and the workspace is misaligned and dirty, so that a sanitiser sees any slip. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

int main(int argc, char **argv) {
    model_image image = {NULL, atoi(argv[1]), atoi(argv[2]), atol(argv[3]), atoi(argv[4])};
    size_t row = (size_t)image.width * (image.format == MODEL_GREY ? 1 : image.format == MODEL_RGBA ? 4 : 3);
    size_t bytes = image.stride * (image.height - 1) + row;
    uint8_t *pixels = malloc(bytes);
    if (argc != 6 || fread(pixels, bytes, 1, stdin) != 1) return 2;
    image.pixels = pixels;
#ifdef MODEL_SEGMENTATION
    size_t capacity = (size_t)image.width * image.height;
#else
    size_t capacity = MODEL_MOST_RESULTS;
#endif
    model_result *results = malloc(capacity * sizeof *results);
    char *memory = memset(malloc(MODEL_WORKSPACE_BYTES + 1), 255, MODEL_WORKSPACE_BYTES + 1), *workspace = memory + 1;
    ptrdiff_t count = model_predict(&image, atof(argv[5]), results, capacity, workspace);
    fwrite(results, sizeof *results, count < 0 ? 0 : count, stdout);

    model_image bad[] = {image, image, image, image, image, image};
    bad[0].pixels = NULL, bad[1].width = 0, bad[2].height = -1, bad[3].stride = row - 1, bad[4].format = 4;
    bad[5].width = MODEL_LONGEST_SIDE + 1;
    int accepted = model_predict(NULL, 0.5f, results, capacity, workspace) != MODEL_BAD_ARGUMENT;
    for (int i = 0; i < 6; i++) accepted |= model_predict(&bad[i], 0.5f, results, capacity, workspace) != MODEL_BAD_ARGUMENT;
    accepted |= model_predict(&image, 30, results, capacity, workspace) != MODEL_BAD_ARGUMENT;
    accepted |= model_predict(&image, 0.5f, NULL, capacity, workspace) != MODEL_BAD_ARGUMENT;
    accepted |= model_predict(&image, 0.5f, results, capacity, NULL) != MODEL_BAD_ARGUMENT;
    accepted |= model_predict(&image, 0, results + capacity - 1, 1, workspace) > 1; /* room for one */
    free(memory), free(results), free(pixels);
    return count < 0 || accepted;
}
