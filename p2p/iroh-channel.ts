import { lookup } from 'node:dns/promises';
import { isIPv6 } from 'node:net';
import { abortable, KiB, type ListenAddress, lazyPackage, logFailure, present } from '../core/index.js';
import { formatAddress, parseAddress } from './addresses.js';
import type { ClusterKey } from './cluster-key.js';
import { ANNOUNCEMENT, type Announcement, decryptDocument, encryptDocument } from './protocol.js';

type Iroh = typeof import('@number0/iroh');
type Endpoint = InstanceType<Iroh['Endpoint']>;
type Incoming = InstanceType<Iroh['Incoming']>;

const iroh = lazyPackage<Iroh>('@number0/iroh');

const ALPN = [...Buffer.from('snapyard/announce/1')];
const MAX_MESSAGE_BYTES = 64 * KiB;
const MAX_INCOMING = 64;
const TIMEOUT_MS = 3000;
const CLOSE_TIMEOUT_MS = 1000;

/**
 * Carries announcements over iroh, on the UDP port with the number of the node's HTTP port. A node's iroh key
 * follows from the secret and its address, so an address is all it takes to reach it, and no relay or discovery is used.
 */
export class IrohChannel implements AsyncDisposable {
  #incoming = 0;

  private constructor(
    private readonly endpoint: Endpoint,
    private readonly key: ClusterKey,
    private readonly onAnnouncement: (announcement: Announcement) => void,
  ) {
    void this.#acceptAll();
  }

  static async open(
    bound: ListenAddress,
    address: string,
    key: ClusterKey,
    onAnnouncement: (announcement: Announcement) => void,
  ): Promise<IrohChannel> {
    const bind = (...addresses: string[]): Promise<Endpoint> => {
      // Endpoint.bind() and the other presets would contact public relays.
      const builder = iroh().Endpoint.builder();
      builder.applyMinimal();
      builder.relayMode(iroh().RelayMode.disabled());
      builder.secretKey([...key.derive('iroh', address)]);
      builder.alpns([ALPN]);
      for (const each of addresses) builder.bindAddr(each);
      return builder.bind();
    };
    // Left to itself, it would listen on every interface in the other address family.
    const otherFamily = isIPv6(bound.host) ? '127.0.0.1:0' : '[::1]:0';
    const endpoint = await bind(formatAddress(bound), otherFamily).catch(() => bind(formatAddress(bound)));
    return new IrohChannel(endpoint, key, onAnnouncement);
  }

  /** Resolves when the peer has taken it. */
  async send(address: string, announcement: Announcement): Promise<void> {
    const { host, port } = present(parseAddress(address));
    const place = formatAddress({ host: (await lookup(host)).address, port });
    const target = new (iroh().EndpointAddr)(this.#idOf(address), null, [place]);
    const signal = AbortSignal.timeout(TIMEOUT_MS);
    const connection = await abortable(this.endpoint.connect(target, ALPN), signal);
    const exchange = async (): Promise<void> => {
      const { send, recv } = await connection.openBi();
      await send.writeAll([...encryptDocument(this.key, ANNOUNCEMENT, announcement)]);
      await send.finish();
      await recv.readToEnd(1);
    };
    await abortable(exchange(), signal).finally(() => connection.close(0n, []));
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await abortable(this.endpoint.close(), AbortSignal.timeout(CLOSE_TIMEOUT_MS)).catch(
      logFailure('iroh did not close', 'debug'),
    );
  }

  #idOf(address: string): InstanceType<Iroh['EndpointId']> {
    return iroh()
      .SecretKey.fromBytes([...this.key.derive('iroh', address)])
      .public();
  }

  async #acceptAll(): Promise<void> {
    for (;;) {
      const incoming = await this.endpoint.acceptNext().catch(logFailure('No more announcements are heard'));
      if (!incoming) return;
      const handled = this.#incoming < MAX_INCOMING ? this.#receive(incoming) : incoming.refuse();
      handled.catch(logFailure('An announcement was lost', 'debug'));
    }
  }

  async #receive(incoming: Incoming): Promise<void> {
    const signal = AbortSignal.timeout(TIMEOUT_MS);
    this.#incoming++;
    try {
      const connection = await abortable((await incoming.accept()).connect(), signal);
      const exchange = async (): Promise<void> => {
        const { send, recv } = await connection.acceptBi();
        const message = Buffer.from(await recv.readToEnd(MAX_MESSAGE_BYTES));
        const announcement = decryptDocument(this.key, ANNOUNCEMENT, message);
        const isGenuine =
          announcement &&
          parseAddress(announcement.from) &&
          connection.remoteId().equals(this.#idOf(announcement.from));
        if (!isGenuine) throw new Error('It does not come from a holder of the secret.');
        this.onAnnouncement(announcement);
        await send.finish();
        await connection.closed();
      };
      await abortable(exchange(), signal).finally(() => connection.close(0n, []));
    } finally {
      this.#incoming--;
    }
  }
}
