/* Prints what the model finds in a binary PPM of any size.
   cc -O2 example.c libmodel.a -lm -o example && ./example sample.ppm */
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

static char workspace[MODEL_WORKSPACE_BYTES];

int main(int argc, char **argv) {
    int width, height;
    uint8_t *pixels = NULL;
    FILE *file = argc == 2 ? fopen(argv[1], "rb") : NULL;
    if (!file || fscanf(file, "P6 ") == EOF || fscanf(file, "#%*[^\n]") == EOF || /* a comment is optional */
        fscanf(file, "%5d %5d 255", &width, &height) != 2 || fgetc(file) == EOF || width < 1 || height < 1 ||
        !(pixels = malloc((size_t)3 * width * height)) || fread(pixels, 3 * width, height, file) != (size_t)height) {
        fprintf(stderr, "usage: %s IMAGE.ppm\n", argv[0]);
        return 1;
    }

    model_image image = {pixels, width, height, 3 * width, MODEL_RGB};
    size_t capacity = $capacity;
    model_result *results = malloc(capacity * sizeof *results);
    ptrdiff_t count = model_predict(&image, $threshold, results, capacity, workspace);
    if (count == MODEL_UNSUPPORTED) fputs("this processor lacks instructions that the model needs\n", stderr);

$printing
    free(results);
    free(pixels);
    return count < 0;
}
