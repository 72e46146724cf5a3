# An image with only the baton command. The tests do not build it.
# As process 1, baton reaps orphans itself, so the image needs no init.
# To add the command to an image of yours: COPY --from=baton /usr/local/bin/baton /usr/local/bin/
FROM golang:1.26 AS build
WORKDIR /src
COPY . .
RUN CGO_ENABLED=0 go build -buildvcs=false -trimpath -ldflags "-s -w" -o /baton ./cmd/baton

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /baton /usr/local/bin/baton
USER 65532
ENTRYPOINT ["/usr/local/bin/baton"]
