# The peer of benchmark_recosystem.py: reads, trains, predicts, then prints fit seconds and RMSE.
suppressMessages({
  library(recosystem)
  library(data.table)
})
folder <- commandArgs(trailingOnly = TRUE)[1]
train <- fread(file.path(folder, "train.txt"))
test <- fread(file.path(folder, "test.txt"))

set.seed(1)  # unseeded, this build fits far worse
model <- Reco()
options <- list(
  dim = 40, niter = 7, lrate = 0.1, nthread = as.integer(commandArgs(trailingOnly = TRUE)[2]),
  costp_l1 = 0, costq_l1 = 0, costp_l2 = 0.035, costq_l2 = 0.035, verbose = FALSE
)
source <- data_memory(train[[1]], train[[2]], train[[3]], index1 = TRUE)
seconds <- system.time(model$train(source, opts = options))[["elapsed"]]
predicted <- model$predict(data_memory(test[[1]], test[[2]], index1 = TRUE), out_memory())
predicted <- pmin(pmax(predicted, min(train[[3]])), max(train[[3]]))
cat(seconds, sqrt(mean((predicted - test[[3]])^2)), "\n")
